// A real OpenID provider, with a bare sign-in page: the package's own loads fonts from elsewhere.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { text } from "node:stream/consumers";
import { listen } from "./loopback.mjs";
import { Provider } from "./packages.mjs";

const FORM = `<!doctype html><title>Provider</title>
  <form method="post"><label>Address <input name="address"></label><button>Continue</button></form>`;

/**
 * Anyone may sign in. Every address counts as verified, except those that begin with "unverified".
 * @param {string} redirectUri
 * @returns {Promise<{ login: object, stop: () => Promise<unknown> }>} `login` is the proxy's table of that name.
 */
export async function startProvider(redirectUri) {
  const server = await listen((request, response) =>
    (request.url.startsWith("/interaction/") ? interact : provider.callback())(request, response),
  );
  // To a browser this is another site than 127.0.0.1, so the proxy's cookies must survive a cross-site return.
  const issuer = `http://localhost:${server.port}`;
  const client = { client_id: "sitewarden", client_secret: randomUUID(), redirect_uris: [redirectUri] };
  const provider = new Provider(issuer, {
    clients: [client],
    jwks: { keys: [generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" })] },
    cookies: { keys: [randomUUID()] },
    claims: { email: ["email", "email_verified"], profile: ["name"] },
    features: { devInteractions: { enabled: false } },
    ttl: { AccessToken: 600, Grant: 600, IdToken: 600, Interaction: 600, Session: 600 },
    renderError: (context, error) => (context.body = error),
    findAccount: (_, accountId) => {
      const email = Buffer.from(accountId, "hex").toString();
      return { accountId, claims: () => ({ sub: accountId, email, email_verified: !email.startsWith("unverified") }) };
    },
  });

  /** @type {import("node:http").RequestListener} */
  async function interact(request, response) {
    if (request.method === "GET") return response.writeHead(200, { "content-type": "text/html" }).end(FORM);
    // The id is not the address, so a record that shows the address has it from the email claim.
    const accountId = Buffer.from(new URLSearchParams(await text(request)).get("address")).toString("hex");
    const grant = new provider.Grant({ accountId, clientId: client.client_id });
    grant.addOIDCScope((await provider.interactionDetails(request, response)).params.scope);
    const consent = { grantId: await grant.save() };
    await provider.interactionFinished(request, response, { login: { accountId }, consent });
  }

  const login = { issuer, client_id: client.client_id, client_secret: client.client_secret };
  return { login, stop: server.stop };
}
