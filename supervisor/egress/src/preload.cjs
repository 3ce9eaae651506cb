// Leads fetch, http and https to execgate's proxy, and loads no network module until the program does.
// Node's own NODE_USE_ENV_PROXY loads them all at every start. If that is set, it is left to do the work.
'use strict';

const env = process.env;
const proxy = env.https_proxy || env.HTTPS_PROXY;
const noProxy = env.no_proxy || env.NO_PROXY || '';
const [major, minor] = process.versions.node.split('.').map(Number);
const isBuiltIn = env.NODE_USE_ENV_PROXY === '1' && (major >= 24 || (major === 22 && minor >= 21));

const bare = (host) => host.replace(/^\[|\]$/g, '').toLowerCase();
const authority = (host, port) => (host.includes(':') ? `[${host}]:${port}` : `${host}:${port}`);

function isDirect(host, port) {
  if (host === bare(new URL(proxy).hostname) && String(port) === new URL(proxy).port) return true;
  return noProxy.toLowerCase().split(/[\s,]+/).some((entry) => {
    const domain = entry.replace(/^\*?\./, '');
    const fits = (name) => name === domain || name.endsWith(`.${domain}`);
    return entry === '*' || (domain !== '' && (fits(host) || fits(authority(host, port))));
  });
}

function openTunnel(host, port, done) {
  const path = authority(host, port);
  require('http')
    .request(proxy, { method: 'CONNECT', path, headers: { host: path }, agent: false })
    .once('error', done)
    .once('connect', (response, socket, head) => {
      if (response.statusCode === 200) return done(null, socket);
      socket.destroy();
      const error = new Error(`The proxy answered ${response.statusCode} for ${path}. ${head}`.trim());
      done(Object.assign(error, { code: 'ERR_PROXY_TUNNEL' }));
    })
    .end();
}

// An agent that makes its own connections may speak to the proxy itself, and is left alone.
function leadAgents() {
  const { prototype } = require('_http_agent').Agent;
  const { createSocket, createConnection } = prototype;
  const tunnel = Symbol('tunnel');
  const plain = function (...given) {
    return (given[0] && given[0][tunnel]) || createConnection.apply(this, given);
  };
  prototype.createConnection = plain;
  prototype.createSocket = function (request, options, done) {
    const host = bare(options.host || 'localhost');
    const stock = this.protocol === 'https:' ? require('https').Agent.prototype.createConnection : plain;
    if (this.createConnection !== stock || options.socketPath || options.socket || isDirect(host, options.port)) {
      return createSocket.call(this, request, options, done);
    }
    openTunnel(host, options.port, (error, socket) => {
      if (error) return done(error);
      try {
        createSocket.call(this, request, { ...options, [stock === plain ? tunnel : 'socket']: socket }, done);
      } catch (thrown) {
        socket.destroy();
        done(thrown);
      }
    });
  };
}

// Node's HTTP client asks for this channel as it loads, whether by require or by import.
function whenHttpLoads(act) {
  const diagnostics = require('diagnostics_channel');
  const { channel } = diagnostics;
  let isLoaded = process.moduleLoadList.includes('NativeModule _http_client');
  if (isLoaded) return act();
  diagnostics.channel = function (name) {
    if (name === 'http.client.request.start' && !isLoaded) {
      isLoaded = true;
      act();
    }
    return channel.call(this, name);
  };
}

function connectForFetch(settings, { hostname, protocol, port: givenPort, servername }, done) {
  const net = require('net');
  const host = bare(hostname);
  const port = Number(givenPort) || (protocol === 'https:' ? 443 : 80);
  const settle = (socket, event) => {
    socket.once('error', done).once(event, () => done(null, socket.off('error', done)));
  };
  const secure = (error, socket) => {
    if (error || protocol !== 'https:') return done(error, socket);
    const name = servername || (net.isIP(host) ? undefined : host);
    const options = { ALPNProtocols: ['http/1.1'], servername: name, ...settings, host, socket };
    settle(require('tls').connect(options), 'secureConnect');
  };
  if (!isDirect(host, port)) return openTunnel(host, port, secure);
  const socket = net.connect({ host, port, noDelay: true, autoSelectFamily: true }).once('error', done);
  socket.once('connect', () => secure(null, socket.off('error', done)));
}

// Node does not export the class of fetch's agent, so the new one is made from the one in place.
function leadDispatcher() {
  new Headers();
  const keys = [2, 1].map((it) => Symbol.for(`undici.globalDispatcher.${it}`));
  const agent = globalThis[keys[0]] || globalThis[keys[1]];
  if (!agent || agent.constructor.name !== 'Agent') return;
  const options = agent[Object.getOwnPropertySymbols(agent).find((it) => it.description === 'options')] || {};
  if (typeof options.connect === 'function' || options.socketPath || (options.connect || {}).socketPath) return;
  const connect = (target, done) => connectForFetch(options.connect, target, done);
  const led = new agent.constructor({ ...options, connect });
  for (const it of keys) if (globalThis[it] === agent) globalThis[it] = led;
}

if (proxy && proxy.startsWith('http://') && major >= 18) {
  if (!isBuiltIn || (major === 24 && minor < 5)) whenHttpLoads(leadAgents);
  if (!isBuiltIn && typeof globalThis.fetch === 'function') {
    const original = globalThis.fetch;
    let isLed = false;
    globalThis.fetch = function fetch(...given) {
      if (!isLed) leadDispatcher();
      isLed = true;
      return original.apply(this, given);
    };
  }
}
