// The packages live in a cache outside the repository, where a plain `import` would not look.
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const require = createRequire(`${process.env.PACKAGES}/package.json`);

export const { chromium } = require("playwright-core");
export const { default: Provider } = await import(pathToFileURL(require.resolve("oidc-provider")).href);
