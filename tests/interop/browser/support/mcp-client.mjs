// An MCP client, as far as these tests need one.
import assert from "node:assert/strict";

export class McpClient {
  /**
   * @param {string} endpoint
   * @param {string} token
   */
  constructor(endpoint, token) {
    this.endpoint = endpoint;
    this.token = token;
  }

  /** @type {(method: string, params?: object) => Promise<Response>} */
  post(method, params = {}) {
    return fetch(this.endpoint, {
      method: "POST",
      headers: {
        authorization: `Bearer ${this.token}`,
        accept: "application/json, text/event-stream",
        "content-type": "application/json",
      },
      body: JSON.stringify({ jsonrpc: "2.0", id: 1, method, params }),
    });
  }

  /** @type {(method: string, params?: object) => Promise<object>} */
  async request(method, params) {
    const response = await this.post(method, params);
    assert.equal(response.status, 200);
    const { result, error } = await response.json();
    assert.equal(error, undefined);
    return result;
  }

  /**
   * @param {string} name
   * @param {object} args
   * @returns {Promise<{ text: string, code?: string, approval_id?: string, approval_url?: string }>}
   *   The reply's text, and the members of the refusal if it is one.
   */
  async call(name, args) {
    const result = await this.request("tools/call", { name, arguments: args });
    return { text: result.content[0].text, ...result._meta?.["sitewarden/refusal"] };
  }

  /** @type {(name: string) => Promise<string>} */
  async description(name) {
    return (await this.request("tools/list")).tools.find((tool) => tool.name === name).description;
  }
}
