// Shakes hands over one loopback connection, sends back all that it decrypts, and exits.
//
//   node echo.js server NETWORK_KEY SEED ALLOWED_CLIENT_KEY
//   node echo.js client NETWORK_KEY SEED SERVER_KEY PORT
//
// Keys are hex. It prints JSON lines: {port} if it listens; then {peer} and {ended}, or {error}.
const net = require('net')
const pull = require('pull-stream')
const shs = require('secret-handshake')
const toPull = require('stream-to-pull-stream')

const HOST = '127.0.0.1'
const TIMEOUT_MS = 30000

const [role, ...args] = process.argv.slice(2)
const [networkKey, seed, otherKey] = args.slice(0, 3).map((hex) => Buffer.from(hex, 'hex'))
const identity = shs.toKeys(seed)
const report = (fact) => console.log(JSON.stringify(fact))

function echo(error, plain) {
  if (error) return report({ error: error.message })
  report({ peer: plain.remote.toString('hex') })
  const onEnd = (cause) => report({ ended: cause ? cause.message : 'goodbye' })
  pull(plain.source, pull.through(null, onEnd), plain.sink)
}

function carry(socket, encrypted) {
  const wire = toPull.duplex(socket)
  pull(wire, encrypted, wire)
}

if (role === 'server') {
  const authorize = (client, answer) => answer(null, client.equals(otherKey))
  const server = net.createServer({ allowHalfOpen: true }, (socket) => {
    server.close()
    carry(socket, shs.createServer(identity, authorize, networkKey, TIMEOUT_MS)(echo))
  })
  server.listen(0, HOST, () => report({ port: server.address().port }))
} else {
  const socket = net.connect({ host: HOST, port: Number(args[3]), allowHalfOpen: true })
  carry(socket, shs.createClient(identity, networkKey, TIMEOUT_MS)(otherKey, echo))
}

setTimeout(() => process.exit(1), 2 * TIMEOUT_MS).unref()
