// tls_proxy.mjs KEY CERTIFICATE URL: forwards HTTP/2 requests over TLS to URL, with at most 100
// concurrent streams per connection. Prints its own URL, and exits when stdin closes.
import { readFileSync } from "node:fs";
import { request } from "node:http";
import { createSecureServer } from "node:http2";
import process from "node:process";
import { pipeline } from "node:stream";

const [key, cert, target] = process.argv.slice(2);
const settings = { maxConcurrentStreams: 100 };
const server = createSecureServer({ key: readFileSync(key), cert: readFileSync(cert), settings });

server.on("request", (incoming, outgoing) => {
  const forwarded = request(target + incoming.url, { method: incoming.method }, (response) => {
    outgoing.writeHead(response.statusCode);
    pipeline(response, outgoing, () => {});
  });
  pipeline(incoming, forwarded, () => {});
});
server.listen(0, "127.0.0.1", () => process.stdout.write(`https://127.0.0.1:${server.address().port}\n`));
process.stdin.on("end", () => process.exit()).resume();
