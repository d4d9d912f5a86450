// For all of the checkout's TypeScript and JavaScript. .ci/lint runs it from the top.

import { fileURLToPath } from "node:url";
import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import typescript from "typescript-eslint";

const globals = Object.fromEntries(
  [...Object.getOwnPropertyNames(globalThis), "require"].map((name) => [name, "readonly"]));

export default defineConfig(
  js.configs.recommended,
  {
    languageOptions: { globals },
    linterOptions: { reportUnusedDisableDirectives: "error" },
    rules: { eqeqeq: "error", "prefer-const": "error" },
  },
  { files: ["**/*.{mts,cts}"], extends: [typescript.configs.strict] },
  {
    files: ["**/src/*.ts"],
    extends: [typescript.configs.strictTypeChecked],
    languageOptions: {
      parserOptions: { project: true, tsconfigRootDir: fileURLToPath(new URL(".", import.meta.url)) },
    },
    rules: {
      "@typescript-eslint/no-confusing-void-expression": ["error", { ignoreArrowShorthand: true }],
      "@typescript-eslint/restrict-template-expressions": ["error", { allowNumber: true }],
    },
  },
);
