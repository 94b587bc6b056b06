#!/usr/bin/env node
// A real JavaScript SSB peer on 127.0.0.1, driven by JSON lines.
// The default stack is ssb-db2 + ssb-ebt; --flume is ssb-db + ssb-ebt; --legacy is ssb-db + ssb-replicate.
// --pub adds ssb-invite to either of the last two. Each line in is {cmd, ...}: see `commands`.
'use strict'
const crypto = require('crypto')
const channels = require('diagnostics_channel')
const fs = require('fs')
const net = require('net')
const path = require('path')
const readline = require('readline')
const { parseArgs, promisify } = require('util')

const HOST = '127.0.0.1'
const { values: flags } = parseArgs({
  options: {
    dir: { type: 'string' },
    cap: { type: 'string', default: crypto.randomBytes(32).toString('base64') },
    port: { type: 'string' },
    seed: { type: 'string' },
    legacy: { type: 'boolean' },
    flume: { type: 'boolean' },
    pub: { type: 'boolean' },
    'batch-ms': { type: 'string' },
    'idle-ms': { type: 'string', default: '600000' },
    trace: { type: 'boolean' },
  },
})
if (!flags.dir) {
  console.error('usage: node peer.js --dir DIR [options]')
  process.exit(2)
}
if (flags.trace) process.env.DEBUG = 'muxrpc:psc'
console.log = console.error // the libraries print; stdout carries only our JSON lines
const emit = (line) => process.stdout.write(JSON.stringify(line) + '\n')
const nowMs = () => Number(process.hrtime.bigint()) / 1e6 // CLOCK_MONOTONIC on Linux

const SecretStack = require('secret-stack')
const ssbKeys = require('ssb-keys')
const flume = flags.legacy || flags.flume

const sockets = []
for (const name of ['net.client.socket', 'net.server.socket'])
  channels.subscribe(name, ({ socket }) => sockets.push(socket))

function freePort() {
  return new Promise((resolve, reject) => {
    const probe = net.createServer().on('error', reject)
    probe.listen(0, HOST, () => {
      const { port } = probe.address()
      probe.close(() => resolve(port))
    })
  })
}

function start(port) {
  fs.mkdirSync(flags.dir, { recursive: true })
  const config = {
    path: path.resolve(flags.dir),
    keys: flags.seed
      ? ssbKeys.generate('ed25519', Buffer.from(flags.seed, 'hex'))
      : ssbKeys.loadOrCreateSync(path.join(flags.dir, 'secret')),
    allowPrivate: true,
    caps: { shs: flags.cap },
    timers: { inactivity: Number(flags['idle-ms']) },
    db2: { addBatchThrottle: Number(flags['batch-ms']) || undefined },
    connections: {
      incoming: { net: [{ scope: ['device', 'local'], host: HOST, port, transform: 'shs' }] },
      outgoing: { net: [{ transform: 'shs' }] },
    },
  }
  const store = flume
    ? ['ssb-db']
    : ['ssb-db2/core', 'ssb-classic', 'ssb-db2/compat/publish', 'ssb-db2/compat']
  if (flags.pub) store.push('ssb-invite')
  const stack = SecretStack()
  // secret-stack 8 hands a plugin only {global, <its name>}; these plugins expect the flat config.
  for (const plugin of [...store, flags.legacy ? 'ssb-replicate' : 'ssb-ebt'].flatMap((name) => require(name)))
    stack.use({ ...plugin, init: (api) => (plugin.init ?? plugin)(api, config) })
  return stack({ global: config })
}

async function main() {
  const ssb = start(Number(flags.port) || (await freePort()))
  await new Promise((resolve) => ssb.once('multiserver:listening', resolve))
  const replicator = flags.legacy ? ssb.replicate : ssb.ebt
  // ssb-invite asks the follow graph one question, and this peer keeps no graph.
  if (flags.pub) ssb.friends = { isFollowing: (_, cb) => cb(null, false) }
  const clock = await promisify(ssb.getVectorClock)()
  let total = Object.values(clock).reduce((a, b) => a + b, 0)
  let watching = false
  const waiters = new Set()

  function onAppend({ key, value }) {
    clock[value.author] = value.sequence
    total++
    if (watching) emit({ event: 'append', feed: value.author, seq: value.sequence, key, ms: nowMs() })
    for (const check of waiters) check()
  }
  if (flume) ssb.post(onAppend, false)
  else ssb.db.onMsgAdded(({ kvt }) => onAppend(kvt), false)

  ssb.on('rpc:connect', (rpc, client) => {
    rpc._emit = rpc.emit // ssb-replicate starts its requests through this name, which muxrpc 8 dropped
    emit({ event: 'connected', id: rpc.id, client })
    rpc.on('closed', () => emit({ event: 'closed', id: rpc.id }))
  })

  const publish = (content) => promisify(flume ? ssb.publish : ssb.db.publish)(content)
  const flush = () => promisify(flume ? ssb.getVectorClock : ssb.db.getLog().onDrain)()
  const rpcs = () => Object.values(ssb.peers).flat()

  async function addAll(msgs) {
    if (flume) return Promise.all(msgs.map((msg) => promisify(ssb.add)(msg)))
    const byFeed = new Map()
    for (const msg of msgs) (byFeed.get(msg.author) ?? byFeed.set(msg.author, []).get(msg.author)).push(msg)
    for (const batch of byFeed.values()) await promisify(ssb.db.addBatch)(batch)
  }

  const commands = {
    async publish({ n = 1, content }) {
      const ms = nowMs()
      let last
      for (let i = 0; i < n; i++) last = await publish(content ?? { type: 'post', text: `message ${total + 1}` })
      return { seq: last?.value.sequence, key: last?.key, ms }
    },
    async load({ file, request = true }) {
      const feeds = new Set()
      let pending = []
      let count = 0
      for await (const line of readline.createInterface({ input: fs.createReadStream(file) })) {
        if (!line) continue
        const msg = JSON.parse(line)
        feeds.add(msg.author)
        if (msg.sequence <= (clock[msg.author] ?? 0)) continue
        count++
        if (pending.push(msg) === 2000) await addAll(pending.splice(0))
      }
      await addAll(pending)
      await flush()
      if (request) commands.request({ feeds: [...feeds] })
      return { count, feeds: [...feeds] }
    },
    request({ feed, feeds = [feed], value = true }) {
      for (const id of feeds) replicator.request(id, value)
    },
    async follow({ feed, value = true }) {
      commands.request({ feed, value })
      return commands.publish({ content: { type: 'contact', contact: feed, following: value } })
    },
    block({ from = ssb.id, to, value = true }) {
      replicator.block(from, to, value)
    },
    async connect({ address }) {
      if (!/^net:127\.0\.0\.1:\d+~shs:[A-Za-z0-9+/]{43}=$/.test(address))
        throw new Error('address must be net:127.0.0.1:PORT~shs:KEY')
      const ms = nowMs()
      return { id: (await promisify(ssb.connect)(address)).id, ms }
    },
    invite: async () => ({ code: await promisify(ssb.invite.create)(1) }),
    disconnect() {
      for (const rpc of rpcs()) rpc.close(true)
    },
    clock: () => ({ clock, total }),
    async get({ feed, seq }) {
      const { key, value } = await promisify(ssb.getAtSequence)([feed, seq])
      return { key, value }
    },
    wait({ feed, seq, total: wanted, timeout = 30000 }) {
      return new Promise((resolve, reject) => {
        const timer = setTimeout(() => {
          waiters.delete(check)
          reject(new Error(`timed out with ${total} messages`))
        }, timeout)
        function check() {
          if (!(feed ? (clock[feed] ?? 0) >= seq : total >= wanted)) return
          waiters.delete(check)
          clearTimeout(timer)
          resolve({ total, ms: nowMs() })
        }
        waiters.add(check)
        check()
      })
    },
    watch({ value = true }) {
      watching = value
    },
    async stats() {
      await flush()
      const usage = process.resourceUsage()
      const sum = (field) => sockets.reduce((n, socket) => n + (socket[field] ?? 0), 0)
      return {
        cpuS: (usage.userCPUTime + usage.systemCPUTime) / 1e6,
        peakRssMiB: Math.round(usage.maxRSS / 1024),
        bytesIn: sum('bytesRead'),
        bytesOut: sum('bytesWritten'),
        ms: nowMs(),
      }
    },
    async stop() {
      commands.disconnect()
      await flush()
      await new Promise((resolve) => setTimeout(resolve, 300)) // saved peer clocks have no flush call
      await Promise.race([promisify(ssb.close)(true), new Promise((resolve) => setTimeout(resolve, 5000))])
    },
  }

  let stopping = false
  async function handle(line) {
    let command = {}
    try {
      command = JSON.parse(line) ?? {}
      if (!Object.hasOwn(commands, command.cmd)) throw new Error(`unknown cmd: ${command.cmd}`)
      if (command.cmd === 'stop') stopping = true
      emit({ re: command.cmd, tag: command.tag, ok: true, ...(await commands[command.cmd](command)) })
    } catch (err) {
      const error = [err.message, err.cause?.message].filter(Boolean).join(': ')
      emit({ re: command.cmd ?? null, tag: command.tag, ok: false, error })
    }
  }

  replicator.request(ssb.id, true)
  emit({ event: 'ready', id: ssb.id, address: ssb.getAddress('device'), cap: flags.cap, pid: process.pid })
  for await (const line of readline.createInterface({ input: process.stdin })) {
    if (line.trim()) await handle(line)
    if (stopping) break
  }
  if (!stopping) await commands.stop()
  process.stdout.write('', () => process.exit(0))
}

main().catch((err) => {
  console.error(err)
  process.exit(1)
})
