// Which rows a filter keeps.

const LONG_NUMBER = 4; // digits; from here on, a part of a serial number is worth finding

let meterTexts;
function meterText(meter) {
  meterTexts ??= data.meters.map((name, each) => plain([name, ...describeMeter(each)].join("\n")));
  return meterTexts[meter];
}

function plain(text) {
  return text.normalize("NFC").toLowerCase();
}

function literal(text) {
  return text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
}

// A short number must stand alone, so that 6 is not found in 2026, 16 or 2026-06-01.
function wordPattern(word) {
  const isShortNumber = /^\d+$/.test(word) && word.length < LONG_NUMBER;
  return new RegExp(isShortNumber ? `(?<!\\d[-:.,]?)0*${word}(?![\\d:])` : literal(word));
}

// A test of a row's text. Words that are together a meter's name or address must be found together.
function matcher(query) {
  const words = plain(query).split(/\s+/).filter(Boolean);
  const phrase = new RegExp(`(?<![\\p{L}\\d])${words.map(literal).join(" +")}(?![\\p{L}\\d])`, "u");
  const namesMeter = words.length > 1 && data.meters.some((_, meter) => phrase.test(meterText(meter)));
  const patterns = namesMeter ? [phrase] : words.map(wordPattern);
  return (text) => patterns.every((pattern) => pattern.test(text));
}
