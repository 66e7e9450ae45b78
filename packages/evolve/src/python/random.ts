// `random.Random(seed).shuffle`, bit for bit: MT19937, seeded and drawn from as CPython does.

const WORDS = 624;
const SHIFT = 397;

class Twister {
  readonly #state = new Uint32Array(WORDS);
  #next = WORDS;

  constructor(seed: bigint) {
    const key = wordsOf(seed < 0n ? -seed : seed);
    const state = this.#state;
    const spread = (i: number, factor: number): number =>
      Math.imul(this.#at(i - 1) ^ (this.#at(i - 1) >>> 30), factor);
    state[0] = 19650218;
    for (let i = 1; i < WORDS; i++) state[i] = spread(i, 1812433253) + i;

    let i = 1;
    const stir = (factor: number, addend: number): void => {
      state[i] = (this.#at(i) ^ spread(i, factor)) + addend;
      if (++i < WORDS) return;
      state[0] = this.#at(WORDS - 1);
      i = 1;
    };
    for (let round = 0; round < Math.max(WORDS, key.length); round++) {
      const j = round % key.length;
      stir(1664525, (key[j] ?? 0) + j);
    }
    for (let round = 1; round < WORDS; round++) stir(1566083941, -i);
    state[0] = 0x80000000;
  }

  /** Uniform in [0, bound), by drawing as many bits as `bound` has until one draw fits. */
  below(bound: number): number {
    for (;;) {
      const drawn = this.#word() >>> Math.clz32(bound);
      if (drawn < bound) return drawn;
    }
  }

  #at(index: number): number {
    return this.#state[index % WORDS] ?? 0;
  }

  #word(): number {
    if (this.#next === WORDS) {
      for (let i = 0; i < WORDS; i++) {
        const joined = (this.#at(i) & 0x80000000) | (this.#at(i + 1) & 0x7fffffff);
        this.#state[i] = this.#at(i + SHIFT) ^ (joined >>> 1) ^ (joined & 1 ? 0x9908b0df : 0);
      }
      this.#next = 0;
    }
    let word = this.#at(this.#next++);
    word ^= word >>> 11;
    word ^= (word << 7) & 0x9d2c5680;
    word ^= (word << 15) & 0xefc60000;
    return (word ^ (word >>> 18)) >>> 0;
  }
}

/** In 32-bit words, the least significant first. */
function wordsOf(value: bigint): number[] {
  const rest = value >> 32n;
  return [Number(BigInt.asUintN(32, value)), ...(rest > 0n ? wordsOf(rest) : [])];
}

export function shuffled<T>(items: readonly T[], seed: bigint): T[] {
  const twister = new Twister(seed);
  const result = [...items];
  for (let i = result.length - 1; i > 0; i--) {
    const j = twister.below(i + 1);
    [result[i], result[j]] = [result[j] as T, result[i] as T];
  }
  return result;
}
