// A line server that dies of an exception. Without a line marked "mends", it has a bug.
const net = require("net");

function get(items, index) {
  if (!(index in items)) return "404 no such item"; // mends get
  return "200 " + items[index].toString();
}

function drop(items) {
  if (!items.length) return "404 empty"; // mends drop
  if (items.pop() === undefined) throw new Error("the list was empty");
  return "200 dropped";
}

function mean(items) {
  if (!items.length) return "404 empty"; // mends mean
  return "200 " + items.reduce((sum, item) => sum + item, 0n) / BigInt(items.length);
}

function answer(items, line) {
  const [verb, argument] = line.split(" ");
  let number;
  try {
    number = BigInt(argument || 0);
  } catch (error) {
    console.error(error);
    return "501 not a number";
  }
  if (verb === "PUT") return "201 " + items.push(number);
  if (verb === "GET") return get(items, number);
  if (verb === "DROP") return drop(items);
  return verb === "MEAN" ? mean(items) : "500 unknown";
}

net.createServer((client) => {
  const items = [];
  let rest = "";
  client.on("error", console.error);
  client.on("data", (data) => {
    const lines = (rest + data).split("\n");
    rest = lines.pop();
    for (const line of lines) client.write(answer(items, line.trim()) + "\r\n");
  });
  client.write("220 ready\r\n");
}).listen(7000, "127.0.0.1");
