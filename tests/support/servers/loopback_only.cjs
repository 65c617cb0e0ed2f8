// Preloaded into a Node server: no name resolves, and `fetch` goes to STAND_IN, if that is set.
const dns = require("node:dns");

const lookup = dns.lookup;
dns.lookup = (host, ...rest) =>
  host === "127.0.0.1"
    ? lookup(host, ...rest)
    : process.nextTick(rest.at(-1), new Error(`${host} is not on loopback`));

if (process.env.STAND_IN) {
  const fetch = globalThis.fetch;
  globalThis.fetch = (url, options) =>
    fetch(String(url).replace(/^https:\/\/[^/]+/, process.env.STAND_IN), options);
}
