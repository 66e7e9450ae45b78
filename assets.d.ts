/** A file imported as text. The build inlines it, so the installed command reads no assets. */
declare module "*?raw" {
  const text: string;
  export default text;
}
