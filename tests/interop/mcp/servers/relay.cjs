// Adds a token to every request, because the conformance suite cannot send one.
// All else passes untouched, Host and Origin included: some scenarios forge them.
const http = require("node:http");
const { pipeline } = require("node:stream");
const { parseArgs } = require("node:util");

const text = { type: "string" };
const { to, token, port } = parseArgs({ options: { to: text, token: text, port: text } }).values;

/** @type {http.RequestListener} */
function relay(request, response) {
  const onward = http.request(to, {
    method: request.method,
    path: request.url,
    headers: ["Authorization", `Bearer ${token}`, ...request.rawHeaders],
    agent: false,
  });
  onward.on("response", (reply) => {
    response.writeHead(reply.statusCode, reply.rawHeaders);
    response.flushHeaders(); // A stream may stay silent for long.
    pipeline(reply, response, () => {});
  });
  onward.on("error", () => response.destroy());
  response.on("close", () => onward.destroy()); // Hanging up is how a client cancels.
  request.pipe(onward);
}

http.createServer(relay).listen(Number(port), "127.0.0.1");
