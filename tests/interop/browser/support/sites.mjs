// MCP sites that remember what they ran. One server plays them all, each under its own path.
import { json } from "node:stream/consumers";
import { listen } from "./loopback.mjs";

/** @typedef {{ site: string, tool: string, arguments: object }} Run */

export const POLICY = `
max_level = "destructive_send"
approve = ["level:destructive_send"]
tools.list_contacts.level = "readonly"
tools.save_draft.level = "creates_or_mutates_draft"
tools.send_campaign.level = "destructive_send"
`;

/** @returns {Promise<{ url: string, ran: Run[], wording: Record<string, string>, stop: () => Promise<unknown> }>} */
export async function startSites() {
  /** @type {Run[]} */
  const ran = [];
  /** A site's own description of `list_contacts`, where a test has changed it. */
  const wording = {};
  const tools = (site) =>
    Object.entries({
      list_contacts: wording[site] ?? "Lists contacts.",
      save_draft: "Saves a draft.",
      send_campaign: "Sends a campaign.",
    }).map(([name, description]) => ({
      name,
      description,
      inputSchema: { type: "object", properties: { text: { type: "string" } } },
    }));
  const methods = {
    initialize: (site) => ({
      protocolVersion: "2025-11-25",
      capabilities: { tools: {} },
      serverInfo: { name: site, version: "1" },
    }),
    "tools/list": (site) => ({ tools: tools(site) }),
    "tools/call": (site, params) => {
      ran.push({ site, tool: params.name, arguments: params.arguments });
      return { content: [{ type: "text", text: `Done: ${params.arguments.text}` }] };
    },
  };
  const server = await listen(async (request, response) => {
    if (request.method !== "POST") return response.writeHead(405).end();
    const { id, method, params } = await json(request);
    if (id === undefined) return response.writeHead(202).end();
    const result = methods[method]?.(request.url.slice(1), params);
    const answer = result ? { result } : { error: { code: -32601, message: "Method not found" } };
    response.writeHead(200, { "content-type": "application/json" });
    response.end(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
  });
  return { ...server, ran, wording };
}

/**
 * @param {{ url: string }} sites
 * @param {string} id
 * @param {string} name
 * @returns {string} The site's entry in the configuration.
 */
export function siteEntry(sites, id, name) {
  return `
    [sites.${id}]
    name = "${name}"
    url = "https://${id}.example"
    policies = ["site"]
    upstreams = [{ url = "${sites.url}/${id}", protocol = "2025-11-25", refresh = "1s" }]
  `;
}
