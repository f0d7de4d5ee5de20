// For the scripts of the console and of `agenthub up`, with the TypeScript SDK's own ESLint.
import js from "../proto/sdk/typescript/node_modules/@eslint/js/src/index.js";

export default [
  js.configs.recommended,
  // A browser's names would need another package, and the tests fail on any error in a page.
  { rules: { "no-undef": "off", "no-empty": ["error", { allowEmptyCatch: true }] } },
];
