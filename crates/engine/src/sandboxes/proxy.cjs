// Before 22.21 and 24.5, Node's own clients ignore the proxy's variables. This gives them a tunnel.
const [major, minor] = process.versions.node.split(".").map(Number);
const isBuiltIn = major > 24 || (major === 24 && minor >= 5) || (major === 22 && minor >= 21);

// Some versions warn at each start that their use of a proxy is experimental.
for (const print of process.listeners("warning")) {
  process.off("warning", print).on("warning", (it) => it.code === "UNDICI-EHPA" || print(it));
}

if (!isBuiltIn && (process.env.HTTPS_PROXY || "").startsWith("http://")) {
  const [http, https, net, tls] = ["http", "https", "net", "tls"].map((name) => require(name));
  const proxy = new URL(process.env.HTTPS_PROXY);
  const spared = (process.env.NO_PROXY || "").split(",");

  const tunnel = (host, port, done) => {
    const path = `${net.isIPv6(host) ? `[${host}]` : host}:${port}`;
    http
      .request({ host: proxy.hostname, port: proxy.port, method: "CONNECT", path, agent: false })
      .once("connect", ({ statusCode }, socket) => {
        if (statusCode === 200) return done(null, socket);
        socket.destroy();
        done(new Error(`the sandbox's proxy answered ${statusCode} for ${path}`));
      })
      .once("error", done)
      .end();
  };

  for (const { globalAgent: agent } of [http, https]) {
    const direct = agent.createConnection.bind(agent);
    agent.createConnection = (options, done) => {
      if (options.socketPath || spared.includes(options.host)) return direct(options, done);
      tunnel(options.host, options.port, (error, socket) => {
        if (error) return done(error);
        done(null, agent.protocol === "https:" ? direct({ ...options, socket }) : socket);
      });
    };
  }

  const connect = ({ hostname: host, protocol, port }, done) => {
    const secure = protocol === "https:";
    port = Number(port) || (secure ? 443 : 80);
    const use = (error, socket) => {
      if (error || !secure) return done(error, socket);
      const wrapped = tls.connect({ socket, host, servername: net.isIP(host) ? undefined : host });
      wrapped.once("secureConnect", () => done(null, wrapped)).once("error", done);
    };
    if (!spared.includes(host)) return tunnel(host, port, use);
    const socket = net.connect(port, host, () => use(null, socket)).once("error", done);
  };
  const [direct, key] = [globalThis.fetch, Symbol.for("undici.globalDispatcher.1")];
  if (direct && major < 24) {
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
}
