'use strict'
// Baseline for broadcast-tree efficiency. Runs unmodified epidemic-broadcast-trees
// instances on a virtual clock: no sockets, same output for the same arguments.
//
//   npm install && node baseline.js [--peers 100] [--degree 6] [--messages 1000]
//        [--authors 1,10] [--gap 500] [--seeds 3] [--warm 10] [--follow all|authors] [--graph SEED]
//
// Network: a random spanning tree plus random links up to the mean degree. Each link is
// ordered and lossless with a fixed delay of 10..50 ms. Storage takes no time. Every peer
// follows every peer's feed, and the handshakes end before the first message. The authors
// (peers 0..authors-1) take turns; one message appears every `gap` ms, `messages` in all.
// `--follow authors` follows only the feeds that get messages. It is worse, because the library
// counts a link as a feed's source only if it also replicates that neighbour's own feed.
// With a gap below the link delay (`--gap 10 --messages 100`) lazy links answer stale notes with
// notes, so notes per delivery grow with the length of the burst: keep `messages` small there.
// `--graph SEED` prints that seed's links as [a, b, delay] so another implementation can use them.
//
// Output: one JSON line per (gap, authors); each figure is [min, median, max] over the seeds.
//   delivered       share of (message, other peer) pairs stored; must be 1
//   rmr             payloads received / useful deliveries - 1 (flooding gives about degree - 2)
//   rmrFormed       the same for messages after each author's first `warm`
//   lastDupSeq      highest sequence number that any peer received twice
//   notes           note entries (feed -> number) per useful delivery, handshakes left out
//   noteFrames      the same, counting frames
//   ldh, ldhMax     hops of a message's longest delivery path: mean and maximum after `warm`
//   ldhFastest      that mean if every message took the lowest-delay paths
//   lastMs, lastMsFastest   mean time until the last peer has a message, and its lower bound
const EBT = require('epidemic-broadcast-trees')

const args = { peers: '100', degree: '6', messages: '1000', authors: '1,10', gap: '500', seeds: '3', warm: '10', follow: 'all', graph: '' }
for (let i = 2; i < process.argv.length; i += 2) {
  const name = process.argv[i].replace(/^--/, '')
  if (!(name in args) || i + 1 >= process.argv.length) throw new Error('bad option ' + process.argv[i])
  args[name] = process.argv[i + 1]
}
const [PEERS, DEGREE, MESSAGES, SEEDS, WARM] = ['peers', 'degree', 'messages', 'seeds', 'warm'].map(k => Number(args[k]))
const START = 1000 // ms left for handshakes
const DRAIN = 30000 // ms left after the last message; ten library timeouts

function makeGraph (seed) {
  let x = Math.imul(seed, 0x9e3779b1) || 1
  const below = n => { x ^= x << 13; x ^= x >>> 17; x ^= x << 5; return (x >>> 0) % n } // xorshift32
  const order = [...Array(PEERS).keys()]
  for (let i = PEERS - 1; i > 0; i--) { const j = below(i + 1); [order[i], order[j]] = [order[j], order[i]] }
  const links = new Map()
  const add = (a, b) => {
    const key = Math.min(a, b) * PEERS + Math.max(a, b)
    if (a !== b && !links.has(key)) links.set(key, [a, b, 10 + below(41)])
  }
  for (let i = 1; i < PEERS; i++) add(order[i], order[below(i)])
  while (links.size < PEERS * Math.min(DEGREE, PEERS - 1) / 2) add(below(PEERS), below(PEERS))
  return [...links.values()]
}

function fastestPaths (links, root) {
  const best = Array.from({ length: PEERS }, (_, i) => ({ ms: i === root ? 0 : Infinity, hops: 0 }))
  for (let changed = true; changed;) {
    changed = false
    for (const [a, b, delay] of links) {
      for (const [u, v] of [[a, b], [b, a]]) {
        if (best[u].ms + delay < best[v].ms) { best[v] = { ms: best[u].ms + delay, hops: best[u].hops + 1 }; changed = true }
      }
    }
  }
  return { ms: Math.max(...best.map(p => p.ms)), hops: Math.max(...best.map(p => p.hops)) }
}

function simulate (seed, authors, gap) {
  let now = 0
  const agenda = new Map() // ms -> callbacks, in order
  const after = (ms, fn) => { const due = agenda.get(now + ms); due ? due.push(fn) : agenda.set(now + ms, [fn]) }
  // The library reads the time and starts its stall timer through these two globals.
  Date.now = () => now
  global.setInterval = (fn, ms) => { const tick = () => { fn(); after(ms, tick) }; after(ms, tick); return {} }

  const name = i => '@' + i
  const records = []
  let notes = 0
  let noteFrames = 0

  const peers = Array.from({ length: PEERS }, (_, i) => {
    const logs = {}
    const hops = new Map() // message index -> hops of the first copy that arrived
    const store = msg => {
      const log = logs[msg.author] ||= []
      if (msg.sequence !== log.length + 1) return false
      log.push(msg)
      ebt.onAppend(msg)
      return true
    }
    const ebt = EBT({
      id: name(i),
      getClock: (id, cb) => after(0, () => cb(null, {})),
      setClock: () => {},
      getAt: ({ id, sequence }, cb) => after(0, () => cb(null, logs[id][sequence - 1])),
      append: (msg, cb) => {
        if (store(msg)) {
          const record = records[msg.content.index]
          record.useful++
          record.hops = Math.max(record.hops, hops.get(msg.content.index))
          record.ms = now - record.born
        }
        cb()
      }
    })
    for (let a = 0; a < (args.follow === 'all' ? PEERS : authors); a++) ebt.request(name(a), true)
    return { ebt, hops, store }
  })

  const wire = (from, out, to, into, delay) => out.pipe({
    paused: false,
    write: frame => after(delay, () => {
      if (frame.content) {
        const { index } = frame.content
        records[index].copies++
        if (!to.hops.has(index)) to.hops.set(index, from.hops.get(index) + 1)
      } else if (now >= START) {
        notes += Object.keys(frame).length
        noteFrames++
      }
      into.write(frame)
    })
  })
  const links = makeGraph(seed)
  for (const [a, b, delay] of links) {
    const client = peers[a].ebt.createStream(name(b), 3, true)
    const server = peers[b].ebt.createStream(name(a), 3, false)
    wire(peers[a], client, peers[b], server, delay)
    wire(peers[b], server, peers[a], client, delay)
  }

  for (let index = 0; index < MESSAGES; index++) {
    const author = index % authors
    const sequence = Math.floor(index / authors) + 1
    after(START + index * gap, () => {
      records[index] = { author, sequence, born: now, copies: 0, useful: 0, hops: 0, ms: 0 }
      peers[author].hops.set(index, 0)
      peers[author].store({ author: name(author), sequence, content: { index } })
    })
  }
  for (; now <= START + MESSAGES * gap + DRAIN; now++) {
    for (const fn of agenda.get(now) || []) fn() // also reaches callbacks added for this same ms
    agenda.delete(now)
  }

  const sum = (rows, f) => rows.reduce((total, r) => total + f(r), 0)
  const mean = (rows, f) => sum(rows, f) / rows.length
  const rmr = rows => sum(rows, r => r.copies) / sum(rows, r => r.useful) - 1
  const formed = records.filter(r => r.sequence > WARM)
  const useful = sum(records, r => r.useful)
  const fastest = Array.from({ length: authors }, (_, a) => fastestPaths(links, a))
  return {
    delivered: useful / (MESSAGES * (PEERS - 1)),
    rmr: rmr(records),
    rmrFormed: rmr(formed),
    lastDupSeq: Math.max(0, ...records.filter(r => r.copies > r.useful).map(r => r.sequence)),
    notes: notes / useful,
    noteFrames: noteFrames / useful,
    ldh: mean(formed, r => r.hops),
    ldhMax: Math.max(...formed.map(r => r.hops)),
    ldhFastest: mean(formed, r => fastest[r.author].hops),
    lastMs: mean(formed, r => r.ms),
    lastMsFastest: mean(formed, r => fastest[r.author].ms)
  }
}

if (args.graph) {
  console.log(JSON.stringify(makeGraph(Number(args.graph))))
} else {
  for (const gap of args.gap.split(',').map(Number)) {
    for (const authors of args.authors.split(',').map(Number)) {
      const runs = Array.from({ length: SEEDS }, (_, s) => simulate(s + 1, authors, gap))
      const line = { peers: PEERS, degree: DEGREE, messages: MESSAGES, authors, gap, follow: args.follow }
      for (const key in runs[0]) {
        const values = runs.map(r => Number(r[key].toFixed(5))).sort((a, b) => a - b)
        line[key] = [values[0], values[values.length >> 1], values[values.length - 1]]
      }
      console.log(JSON.stringify(line))
    }
  }
}
