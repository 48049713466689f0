// An OAuth client on this computer, such as a desktop AI app.
import { createHash, randomBytes, randomUUID } from "node:crypto";
import { listen } from "./loopback.mjs";

/**
 * Registers with the authorization server at `base`, and prepares one request for access to `resource`.
 * @param {string} base
 * @param {string} resource
 * @param {string} name
 * @returns {Promise<{
 *   consentUrl: string,
 *   state: string,
 *   callbacks: Record<string, string>[],
 *   redeem: () => Promise<Response>,
 *   refresh: (token: string) => Promise<Response>,
 *   stop: () => Promise<unknown>,
 * }>} `callbacks` holds the query of each visit to the redirect URI.
 */
export async function startOAuthClient(base, resource, name) {
  const callbacks = [];
  const server = await listen((request, response) => {
    const url = new URL(request.url, server.url);
    if (url.pathname === "/callback") callbacks.push(Object.fromEntries(url.searchParams));
    response.end("Back at the client.");
  });
  const redirect_uri = `${server.url}/callback`;
  const metadata = await (await fetch(`${base}/.well-known/oauth-authorization-server`)).json();
  const registration = await fetch(metadata.registration_endpoint, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({
      client_name: name,
      redirect_uris: [redirect_uri],
      grant_types: ["authorization_code", "refresh_token"],
      token_endpoint_auth_method: "none",
    }),
  });
  const { client_id } = await registration.json();
  const [state, code_verifier] = [randomUUID(), randomBytes(32).toString("base64url")];
  const query = new URLSearchParams({
    response_type: "code",
    client_id,
    redirect_uri,
    resource,
    state,
    code_challenge: createHash("sha256").update(code_verifier).digest("base64url"),
    code_challenge_method: "S256",
  });
  const exchange = (fields) =>
    fetch(metadata.token_endpoint, { method: "POST", body: new URLSearchParams({ client_id, resource, ...fields }) });
  return {
    consentUrl: `${metadata.authorization_endpoint}?${query}`,
    state,
    callbacks,
    redeem: () => exchange({ grant_type: "authorization_code", code: callbacks[0].code, code_verifier, redirect_uri }),
    refresh: (refresh_token) => exchange({ grant_type: "refresh_token", refresh_token }),
    stop: server.stop,
  };
}
