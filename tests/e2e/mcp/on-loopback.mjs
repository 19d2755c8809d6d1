// Runs the Node program named by the first argument, but lets its server listen on loopback only.
// While the file `forbidden` exists, every request gets a 403.
import { existsSync } from "node:fs";
import { Server } from "node:net";
import process from "node:process";

const listen = Server.prototype.listen;
Server.prototype.listen = function (port, callback) {
  const [serve] = this.listeners("request");
  this.removeAllListeners("request").on("request", (request, response) =>
    existsSync("forbidden") ? response.writeHead(403).end() : serve(request, response),
  );
  this.once("listening", () => process.stderr.write(`loopback port ${this.address().port}\n`));
  return listen.call(this, Number(port), "127.0.0.1", callback);
};

process.argv.splice(1, 1);
await import(process.argv[1]);
