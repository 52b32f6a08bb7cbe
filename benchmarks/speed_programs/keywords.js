// The same small harness, for Node.
const fs = require("node:fs");

const TEAMS = { refund: "billing", invoice: "billing", password: "accounts", crash: "support" };
const flag = (name) => process.argv[process.argv.indexOf(name) + 1];

const task = JSON.parse(fs.readFileSync(flag("--input"), "utf8"));
const team = TEAMS[task.input.match(/\w+/g).find((word) => word in TEAMS)] ?? "general";
fs.writeFileSync(flag("--output"), JSON.stringify({ id: task.id, output: team }));
