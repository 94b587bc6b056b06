"""Every command, in the order of a user's work: where its code is, and an example for its help."""

from typing import NamedTuple


class Listing(NamedTuple):
    code: str  # a module of this package, and a name in it
    example: str  # what follows the command's name


GROUPS = {
    "Most people need these": {
        "init": Listing("home_commands.init", "--join TICKET"),
        "collect": Listing("collect.collect", "readings '/var/log/sensor/*.csv'"),
        "serve": Listing("serve.serve", "--listen 0.0.0.0:7654 --lake lake --http 127.0.0.1:7655"),
        "status": Listing("status.status", "--roster fleet.csv"),
        "sql": Listing(
            "spark_commands.sql", "lake 'SELECT author, avg(data.celsius) FROM readings GROUP BY 1'"
        ),
    },
    "Setting up a fleet": {
        "invite": Listing("home_commands.invite", "--advertise hub.example:7654"),
        "join": Listing("home_commands.join", "TICKET"),
        "id": Listing("home_commands.print_id", "--json"),
        "follow": Listing("home_commands.follow", "readings"),
        "unfollow": Listing("home_commands.unfollow", "readings"),
        "prepare-image": Listing("home_commands.prepare_image", "--home /var/lib/logferry/home"),
        "peers": Listing("status.peers", "--json"),
    },
    "Writing and reading records": {
        "append": Listing("append.append", "readings march.csv --batch"),
        "cat": Listing("cat.cat", "readings --last 10"),
        "checkpoint": Listing("upkeep_commands.checkpoint", "--json"),
        "end": Listing("home_commands.end", "readings"),
    },
    "Carrying them": {
        "sync": Listing("link_commands.sync", "--deadline 120"),
        "bundle": Listing("carry_commands.bundle", "/media/stick/pier.bundle"),
        "import": Listing("carry_commands.import_file", "/media/stick/pier.bundle"),
        "fetch": Listing("link_commands.fetch", "readings --author KEY --from 100 --to 200"),
    },
    "The lake, and proof": {
        "export": Listing("home_commands.export", "lake"),
        "audit": Listing("spark_commands.audit", "lake --roster fleet.csv --through yesterday"),
        "compact": Listing("spark_commands.compact", "lake"),
        "evidence": Listing(
            "spark_commands.evidence", "lake readings --where 'month(event_time) = 3' --out march.evidence"
        ),
        "prove": Listing("carry_commands.prove", "readings 2 --author KEY --out reading.proof"),
        "verify": Listing("carry_commands.verify", "reading.proof"),
    },
    "Who may link and read": {
        "allow": Listing("access_commands.allow", "--roster fleet.csv"),
        "disallow": Listing("access_commands.disallow", "KEY"),
        "block": Listing("access_commands.block", "KEY"),
        "unblock": Listing("access_commands.unblock", "KEY"),
        "rotate": Listing("access_commands.rotate", "--grace-days 7"),
        "share": Listing("access_commands.share", "config"),
        "unshare": Listing("access_commands.unshare", "config"),
        "appoint": Listing("access_commands.appoint", "KEY"),
        "found": Listing("access_commands.found", "--home second-hub"),
        "access": Listing("access_commands.access", "--json"),
    },
    "Upkeep and repair": {
        "retain": Listing("upkeep_commands.retain", "--lake lake --max-size 50GB"),
        "forget": Listing("home_commands.forget", "readings --author KEY --from 7 --to 7"),
        "backup": Listing("upkeep_commands.backup", "/backup/hub-monday"),
        "check": Listing("upkeep_commands.check", "--json"),
        "recover": Listing("link_commands.recover", "--bundle /media/stick/hub.bundle"),
    },
    "Scuttlebutt": {
        "publish": Listing("ssb_commands.publish", """'{"type": "post", "text": "Hello"}'"""),
        "pub": Listing("ssb_commands.pub", "net:pub.example:8008~shs:KEY"),
    },
    "Trying it out": {
        "demo": Listing("demo.demo", "--keep demo"),
        "simulate": Listing("simulate.simulate", "--nodes 50 --faults none --link-kbps 64"),
    },
}
COMMANDS = {name: listing for group in GROUPS.values() for name, listing in group.items()}
