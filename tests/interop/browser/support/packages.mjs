// The packages live in a cache outside the repository. `require` finds them through NODE_PATH; `import` does not.
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const require = createRequire(import.meta.url);

export const { chromium } = require("playwright-core");
export const { default: Provider } = await import(pathToFileURL(require.resolve("oidc-provider")).href);
export const axe = require("axe-core");
