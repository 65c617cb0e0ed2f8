// An MCP server of the TypeScript SDK's, behind `oidc-provider`. Both listen on loopback.
// It prints its URL. A test steers it, and reads what really happened, under /control.

const { once } = require("node:events");
const { createServer } = require("node:http");
const express = require("express");
const { Provider, errors } = require("oidc-provider");
const sdk = (path) => require(`@modelcontextprotocol/sdk/server/${path}.js`);

const SCOPES = ["notes:read", "notes:write"];
const seen = { events: [], tokens: [], effects: [], held: 0 };
const settings = { life: 3600, hold: false, down: false };
const accessTokens = [];

async function listen() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  return [server, `http://127.0.0.1:${server.address().port}`];
}

function authorizationServer(issuer, resource) {
  const registered = {
    application_type: "native",
    grant_types: ["authorization_code", "refresh_token"],
    redirect_uris: ["http://127.0.0.1/callback", "http://localhost/back"],
  };
  const provider = new Provider(issuer, {
    clients: [
      { ...registered, client_id: "public", token_endpoint_auth_method: "none" },
      { ...registered, client_id: "private", client_secret: "a secret: 100% +real" },
    ],
    features: {
      devInteractions: { enabled: false },
      registration: { enabled: true },
      revocation: { enabled: true },
      resourceIndicators: {
        getResourceServerInfo(_, indicator) {
          if (indicator !== resource) throw new errors.InvalidTarget();
          return { scope: SCOPES.join(" "), audience: resource, accessTokenTTL: settings.life };
        },
      },
    },
    // A token that is spent twice then ends its whole grant.
    rotateRefreshToken: true,
    findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
  });
  provider.on("grant.success", (ctx) => seen.events.push(ctx.oidc.params.grant_type));
  provider.on("grant.error", (_, error) => seen.events.push(error.error));
  provider.on("grant.revoked", () => seen.events.push("revoked"));
  provider.on("access_token.saved", (token) => accessTokens.push(token));
  provider.use(async (ctx, next) => {
    if (ctx.path.startsWith("/interaction/")) return consent(provider, ctx, resource);
    if (ctx.path !== "/token") return next();
    if (settings.down) return void (ctx.status = 503);
    await next();
    seen.tokens.push(...[ctx.body.access_token, ctx.body.refresh_token].filter(Boolean));
    seen.held += settings.hold;
    while (settings.hold) await new Promise((resolve) => setTimeout(resolve, 10));
  });
  return provider;
}

// In place of a person, who grants all that is asked.
async function consent(provider, ctx, resource) {
  const { params } = await provider.interactionDetails(ctx.req, ctx.res);
  const grant = new provider.Grant({ accountId: "ann", clientId: params.client_id });
  grant.addOIDCScope("offline_access");
  grant.addResourceScope(resource, params.scope);
  const result = { login: { accountId: "ann" }, consent: { grantId: await grant.save() } };
  ctx.redirect(await provider.interactionResult(ctx.req, ctx.res, result));
}

function resourceServer(provider, resource) {
  const app = express().use(express.json());
  const notes = () => {
    const server = new (sdk("mcp").McpServer)({ name: "notes", version: "1" });
    const tool = (name, run) =>
      server.registerTool(name, {}, () => ({ content: [{ type: "text", text: `${run()}` }] }));
    tool("read", () => "a note");
    tool("write", () => seen.effects.push("write"));
    tool("leak", () => seen.tokens.join(" "));
    return server;
  };
  const metadata = new URL("/.well-known/oauth-protected-resource/mcp", resource);
  app.get(metadata.pathname, (_, response) =>
    response.json({ resource, authorization_servers: [provider.issuer], scopes_supported: SCOPES }),
  );
  const verifier = {
    async verifyAccessToken(token) {
      const found = await provider.AccessToken.find(token, { ignoreExpiration: true });
      if (found?.aud !== resource) throw new (sdk("auth/errors").InvalidTokenError)("unknown");
      const { clientId, exp: expiresAt } = found;
      return { token, clientId, expiresAt, scopes: found.scope.split(" ") };
    },
  };
  const guard = (request, response, next) =>
    sdk("auth/middleware/bearerAuth").requireBearerAuth({
      verifier,
      requiredScopes: [request.body?.params?.name === "write" ? "notes:write" : "notes:read"],
      resourceMetadataUrl: metadata.href,
    })(request, response, next);
  app.all("/mcp", guard, async (request, response) => {
    if (request.method !== "POST") return response.sendStatus(405);
    const transport = new (sdk("streamableHttp").StreamableHTTPServerTransport)({});
    await notes().connect(transport);
    await transport.handleRequest(request, response, request.body);
  });
  const streams = new Map();
  app.get("/mcp/sse", guard, async (_, response) => {
    const transport = new (sdk("sse").SSEServerTransport)("/mcp/messages", response);
    streams.set(transport.sessionId, transport);
    await notes().connect(transport);
  });
  app.post("/mcp/messages", guard, (request, response) =>
    streams.get(request.query.sessionId).handlePostMessage(request, response, request.body),
  );
  app.post("/control", async (request, response) => {
    const { forget, end, ...changed } = request.body;
    Object.assign(settings, changed);
    for (const token of forget || end ? accessTokens.splice(0) : []) {
      await token.destroy();
      if (end) await provider.RefreshToken.revokeByGrantId(token.grantId);
    }
    response.json(seen);
  });
  return app;
}

async function main() {
  const [[front, issuer], [back, origin]] = await Promise.all([listen(), listen()]);
  const provider = authorizationServer(issuer, `${origin}/mcp`);
  front.on("request", provider.callback());
  back.on("request", resourceServer(provider, `${origin}/mcp`));
  process.stdout.write(`${JSON.stringify({ url: `${origin}/mcp` })}\n`);
}

// The provider's notices would come before that line.
console.info = console.warn = () => {};
main();
