// Before 22.21, Node's `fetch` ignores the proxy's variables. This gives it a tunnel.
const direct = globalThis.fetch;
const [major, minor] = process.versions.node.split(".").map(Number);
if (direct && process.env.HTTPS_PROXY && (major < 22 || major === 23 || (major === 22 && minor < 21))) {
  const proxy = new URL(process.env.HTTPS_PROXY);
  const spared = (process.env.NO_PROXY || "").split(",");
  const connect = ({ hostname, protocol, port }, done) => {
    const secure = protocol === "https:";
    port = Number(port) || (secure ? 443 : 80);
    const use = (socket) => {
      if (!secure) return done(null, socket);
      const servername = require("net").isIP(hostname) ? undefined : hostname;
      const tls = require("tls").connect({ socket, host: hostname, servername });
      tls.once("secureConnect", () => done(null, tls)).once("error", done);
    };
    if (spared.includes(hostname)) {
      const socket = require("net").connect(port, hostname, () => use(socket));
      return socket.once("error", done);
    }
    const path = `${hostname}:${port}`;
    require("http")
      .request({ host: proxy.hostname, port: proxy.port, method: "CONNECT", path })
      .once("connect", ({ statusCode }, socket) => {
        if (statusCode === 200) return use(socket);
        socket.destroy();
        done(new Error(`the sandbox's proxy answered ${statusCode} for ${path}`));
      })
      .once("error", done)
      .end();
  };
  const key = Symbol.for("undici.globalDispatcher.1");
  globalThis.fetch = function fetch(...given) {
    if (!connect.isSet) {
      // The first use of any of its classes makes the usual dispatcher.
      const isOwn = globalThis[key] === undefined || globalThis[key].constructor.name === "Agent";
      new Headers();
      if (isOwn) globalThis[key] = new globalThis[key].constructor({ connect });
      connect.isSet = true;
    }
    return direct(...given);
  };
}
