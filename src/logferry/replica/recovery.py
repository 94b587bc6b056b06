"""A key that comes from elsewhere may have signed what this home lacks. Until it is known what, it signs nothing."""

from logferry.errors import HomeError, InputError
from logferry.store import Store
from logferry.store.failures import RUN_CHECK
from logferry.store.own import Side

_RISKS = {
    Side.NATIVE: ("logs", "logferry recover TICKET"),
    Side.SSB: ("SSB feed", "logferry recover net:HOST:PORT~shs:KEY"),
}


def damaged_own(log: object, seq: int) -> HomeError:
    return HomeError(
        f"nothing was written: entry {seq} of {log} is damaged or missing in this home, "
        f"and to go on from there would fork it; {RUN_CHECK}"
    )


def check_recovered(store: Store, side: Side) -> None:
    if side in store.own.unrecovered():
        what, command = _RISKS[side]
        raise InputError(
            f"nothing was written: this home was made from an existing key or a backup, or was damaged, and "
            f"has not recovered its {what}, so it could sign a position twice, which is a fork. "
            f"Run `{command}` first"
        )
