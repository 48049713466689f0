// CommonJS, because only `require` finds the cached packages through NODE_PATH. .ci/lint installs them.
const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  { ignores: ["**/target/"] },
  js.configs.recommended,
  { files: ["**/*.{cjs,mjs}"], languageOptions: { globals: globals.node } },
  // The browser tests hand functions to the page.
  { files: ["templates/**/*.js", "tests/interop/browser/**/*.mjs"], languageOptions: { globals: globals.browser } },
];
