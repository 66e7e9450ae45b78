// Prints "N passed, N failed" for a run of scripts/test, and fails if anything did.
// Arguments: vitest's JSON report, vitest's exit code, the number of failed checks.
import { existsSync, readFileSync } from "node:fs";

const [reportPath, vitestStatus, failedChecks] = process.argv.slice(2);
const files = existsSync(reportPath)
  ? JSON.parse(readFileSync(reportPath, "utf8")).testResults
  : [];

let passed = 0;
let failed = 0;
for (const file of files) {
  const count = (status) => file.assertionResults.filter((test) => test.status === status).length;
  passed += count("passed");
  // A file that cannot load, or whose hook throws, fails with no failed test.
  failed += Math.max(count("failed"), file.status === "failed" ? 1 : 0);
}
// So does a run with an unhandled error, a crashed worker or no test at all.
if (failed === 0 && (vitestStatus !== "0" || passed === 0)) failed = 1;
failed += Number(failedChecks);

console.log(`${passed} passed, ${failed} failed`);
process.exitCode = failed === 0 ? 0 : 1;
