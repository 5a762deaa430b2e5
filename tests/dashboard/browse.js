// Uses the dashboard in headless Chromium. tests/e2e/dashboard.rs sets the scene and runs this with
// the page's address and a folder for screenshots.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

const [address, screenshots] = process.argv.slice(2);
const browser = await chromium.launch({
  executablePath: execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
  // The page is all that it may reach.
  args: ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"],
});
const page = await browser.newPage({ viewport: { width: 1280, height: 620 }, locale: "en-GB" });
page.setDefaultTimeout(60_000);
/** @type {string[]} */
const errors = [];
page.on("pageerror", (error) => errors.push(error.message));
page.on("console", (message) => message.type() === "error" && errors.push(message.text()));

const gang = (/** @type {string} */ name) => page.locator(".gang", { has: page.getByRole("button", { name }) });
const nodes = (/** @type {string} */ selector) => page.locator(`#map .node${selector}`).count();

try {
  await page.goto(address);
  await gang("/finetune").locator(".phase", { hasText: "Provisioning" }).waitFor();
  assert.match(await page.locator(".gang").first().innerText(), /\/finetune/);
  assert.match(await gang("/pretrain").innerText(), /maximum of 4/);
  assert.deepEqual(await page.locator(".domain h3").allInnerTexts(), [
    "r1 0 free", "r2 0 free", "r3 3 free", "r4 0 free",
  ]);
  assert.deepEqual(await Promise.all([".free", ".bound", ".held", ".ordered"].map(nodes)), [3, 18, 3, 4]);
  await page.screenshot({ path: `${screenshots}/dashboard.png` });

  await gang("/serve").getByRole("button").click();
  assert.equal(await nodes(":not(.faded)"), 6);
  await gang("/serve").getByRole("button").click();
  await page.getByLabel("Arrange the nodes by").selectOption("topology.kubernetes.io/zone");
  assert.equal(await page.locator(".domain").count(), 1);
  await page.getByLabel("Arrange the nodes by").selectOption("rack");

  // The test now adds a member, and a pod whose message holds markup.
  console.log("waiting for changes");
  await gang("/notebook").locator(".timeline li", { hasText: /^Scheduled since/ }).waitFor();
  assert.match(await gang("/notebook").locator(".timeline").innerText(), /^Waiting [\d.]+ /);
  assert.match(await gang("/odd").locator(".message").innerText(), /<b>bold<\/b>/);
  assert.equal(await page.locator("b").count(), 0);

  // The same state with 5,000 nodes, which would take an API server minutes to hold.
  await page.route("**/state", async (route) => {
    const state = await (await route.fetch()).json();
    state.nodes = Array.from({ length: 5000 }, (_, index) => ({
      ...state.nodes[index % state.nodes.length],
      name: `node-${index}`,
      domains: [`r${Math.floor(index / 20)}`],
    }));
    await route.fulfill({ json: state });
  });
  await page.locator("#map.dense").waitFor();
  await page.getByLabel("Filter by name").fill("serve");
  await page.getByRole("button").click();
  assert.equal(await nodes(""), 5000);
  assert.ok((await nodes(".faded")) > 3000);
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
  await page.screenshot({ path: `${screenshots}/dashboard-5000.png` });
  assert.deepEqual(errors, []);

  await page.route("**/state", (route) => route.abort());
  await page.getByRole("alert").filter({ hasText: "does not answer" }).waitFor();
  assert.equal(await nodes(""), 5000);
  await page.unrouteAll({ behavior: "ignoreErrors" });
} finally {
  await browser.close();
}
