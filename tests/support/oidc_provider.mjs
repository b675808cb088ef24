// npm's oidc-provider on loopback. identity_provider.py starts it, and configures it with PUT /configuration.
import { createPrivateKey, sign } from "node:crypto";
import { createServer } from "node:http";
import { json, text } from "node:stream/consumers";

import Provider from "oidc-provider";

const LOGIN_PAGE = `<!doctype html><title>Provider</title><link rel="icon" href="data:,">
<form method="post"><label>Account <input name="account"></label><button>Continue</button></form>`;

let provider, handleProviderRequest, state;

function overrideClaims(token, claims, jwk) {
  const [header, payload] = token.split(".");
  const merged = { ...JSON.parse(Buffer.from(payload, "base64url")), ...claims };
  const input = `${header}.${Buffer.from(JSON.stringify(merged)).toString("base64url")}`;
  const signature = sign("sha256", Buffer.from(input), createPrivateKey({ key: jwk, format: "jwk" }));
  return `${input}.${signature.toString("base64url")}`;
}

function configureProvider({ issuer, clients, keys, idTokenOverrides }) {
  provider = new Provider(issuer, {
    clients,
    jwks: { keys },
    cookies: { keys: ["test"] },
    pkce: { required: () => true },
    claims: { profile: ["name", "roles", "clinic"], email: ["email"] },
    ttl: { AccessToken: 3600, Grant: 3600, IdToken: 3600, Interaction: 3600, RefreshToken: 3600, Session: 3600 },
    issueRefreshToken: (_, client) => state.issuesRefreshTokens && client.grantTypeAllowed("refresh_token"),
    rotateRefreshToken: true,
    findAccount: (_, sub) => state.accounts[sub] && { accountId: sub, claims: () => ({ sub, ...state.accounts[sub] }) },
    extraTokenClaims: (_, token) => state.accounts[token.accountId],
    features: {
      devInteractions: { enabled: false },
      resourceIndicators: {
        enabled: true,
        getResourceServerInfo: (_, audience) => ({ audience, scope: "api", accessTokenFormat: "jwt" }),
      },
    },
  });
  provider.use(async (context, next) => {
    await next();
    if (context.body?.id_token && idTokenOverrides) {
      context.body.id_token = overrideClaims(context.body.id_token, idTokenOverrides, keys[0]);
    }
  });
  handleProviderRequest = provider.callback();
}

// Logs in any account without a password, and consents to every requested scope.
async function handleInteraction(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  if (request.method === "GET") {
    return response.setHeader("Content-Type", "text/html").end(LOGIN_PAGE);
  }
  const accountId = new URLSearchParams(await text(request)).get("account");
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  if (params.resource) grant.addResourceScope(params.resource, "api");
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  return provider.interactionFinished(request, response, result);
}

const server = createServer(async (request, response) => {
  if (request.url === "/configuration") {
    configureProvider(await json(request));
    response.end();
  } else if (request.url === "/state") {
    state = await json(request);
    response.end();
  } else if (!state.isAvailable) {
    response.writeHead(503).end();
  } else if (request.url.startsWith("/interaction/")) {
    await handleInteraction(request, response);
  } else {
    await handleProviderRequest(request, response);
  }
});
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
// Exits with its parent, even if that is killed.
process.stdin.on("end", () => process.exit()).resume();
