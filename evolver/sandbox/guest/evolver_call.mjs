// `node evolver_call.mjs FILE FUNCTION INPUT OUTPUT` runs an exported function as a harness.
import { readFileSync, writeFileSync } from "node:fs";
import { basename } from "node:path";
import { pathToFileURL } from "node:url";

const [file, name, inputFile, outputFile] = process.argv.splice(2);
const task = JSON.parse(readFileSync(inputFile, "utf8"));
const exported = await import(pathToFileURL(file));
const call = exported[name] ?? exported.default?.[name];
if (typeof call !== "function") {
  console.error(`${basename(file)} exports no function ${name}.`);
  process.exit(1);
}
const output = (await call(task.input)) ?? null;
// JSON.stringify would turn NaN into null and let it pass for an answer.
const finite = (_, value) => {
  if (typeof value === "number" && !Number.isFinite(value)) throw new TypeError(`${name} returned ${value}`);
  return value;
};
writeFileSync(outputFile, JSON.stringify({ id: task.id, output }, finite));
