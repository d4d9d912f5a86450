// usage: node web_client.js URL. Prints an https page, or the first message of a ws one.
// Node ignores the proxy variables, so this reads them itself.
const http = require("http");
const tls = require("tls");

const url = new URL(process.argv[2]);
const proxy = new URL(process.env.HTTPS_PROXY);
const via = {host: proxy.hostname, port: proxy.port};

if (url.protocol === "ws:") {
  const headers = {
    "Host": url.host, "Connection": "Upgrade", "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13", "Sec-WebSocket-Key": Buffer.alloc(16).toString("base64"),
  };
  http.get({...via, path: `http://${url.host}/`, headers}).on("upgrade", (_, socket, head) => {
    socket.unshift(head);
    socket.once("data", (frame) => {
      console.log(frame.subarray(2).toString());
      socket.end(Buffer.from([0x88, 0x80, 0, 0, 0, 0]));  // A closing frame.
    });
  });
} else {
  const path = `${url.hostname}:443`;
  const headers = process.env.KEY ? {Authorization: `Bearer ${process.env.KEY}`} : {};
  http.request({...via, method: "CONNECT", path, headers: {Host: path}})
    .on("connect", (_, socket) => http.get({
      path: url.pathname,
      headers: {...headers, Host: url.host},
      createConnection: () => tls.connect({socket, servername: url.hostname}),
    }, (reply) => reply.pipe(process.stdout)))
    .end();
}
