// The words by which a box is found, and what a query asks of them.
import { isWeight } from 'page/relabel.js';

const NOTES = ['weight_type', 'number_format', 'change', 'change_brief', 'change_detail'];
const RANGE = /\[\d+-\d+\]/g;
const LIKE_A_STATUS = /^(float|unknown|fp8|(w\d+)?a\d+|w\d+|g\d+)$/i;
const SPANS_NUMBERS = /\d(-|[x×]\d)/;
const RANK = { layer: 1, other: 2, innerPill: 3 };

const withArrows = (text) => text.replace(/\s*(→|->)\s*/g, '→');
// `layers[20]/mlp` and `layers.20.mlp` are the same.
const dotted = (text) => text.toLowerCase().replace(/[./[\]]+/g, '.');
const searchable = (texts) => dotted(`.${texts.map(withArrows).join('. .')}.`);
const escaped = (word) => dotted(word).replace(/[^\w]/g, '\\$&');
const namesOf = (groups) => groups.map((group) => group.node.name);

function shapeTexts(weight) {
    const { dimensions } = weight.value[0].initializer.type.shape;
    return [dimensions.join('×'), dimensions.join('x')];
}

const storedNames = (input) =>
    input.value.filter((one) => one?.initializer).map((one) => one.initializer.name || one.name);

// Ranges and shapes are kept apart in `spans`, or `layers.0` would find all of `layers[0-15]`.
export function layerWords(node, groups) {
    const note = (name) => String(node.attributes.find((entry) => entry.name === name)?.value ?? '');
    const [badge] = node.badges;
    const path = namesOf(node.body ? [...groups, { node }] : groups);
    const plainPath = path.filter((name) => !name.match(RANGE)).join('.');
    const weights = node.inputs.filter(isWeight);
    const status = node.body ? '' : note('status');
    const shown = node.body ? [] : [badge.text, ...weights.map((weight) => weight.name), ...NOTES.map(note)];
    const ownName = node.body ? node.name.replace(RANGE, '') : node.name;
    return {
        badge,
        place: node.body ? namesOf(groups).join(' / ') : `${note('module')} ${node.name}`.trim(),
        rank: status ? RANK.layer : RANK.other,
        fullName: node.body ? dotted(`.${ownName === node.name ? plainPath : node.name}.`) : '',
        statuses: `${status} ${note('change_brief')}`.split(/[ →]/),
        text: searchable([ownName, node.type.name, note('module'), plainPath, ...shown]),
        spans: searchable([path.join('.'), ...weights.flatMap(shapeTexts)]),
        weights: searchable(node.body ? [] : node.inputs.flatMap(storedNames)),
    };
}

export function pillWords(pill, groups, end) {
    const name = String(pill.name);
    const isInner = groups.length > 0;
    return {
        badge: { text: name, className: 'colour-plain' },
        place: `${end} of ${namesOf(groups).join(' / ') || 'the model'}`,
        rank: isInner ? RANK.innerPill : RANK.other,
        fullName: isInner ? '' : dotted(`.${name}.${end}.${end}s.`),
        statuses: [],
        text: searchable(isInner ? [name] : [name, `${end}s`]),
        spans: '',
        weights: '',
    };
}

// A number ends where it ends: `layers.2` is not `layers.20`. A status is whole: `W8` is not `W8A8`.
function patternOf(word) {
    const literal = escaped(word);
    if (LIKE_A_STATUS.test(word)) {
        return new RegExp(`(?<![a-z\\d])${literal}(?![a-z\\d])`);
    }
    if (/^\d+$/.test(word)) {
        return new RegExp(`(?<![a-z\\d])${word}(?!\\d)`);
    }
    const mayNotFollow = word.includes('→') ? '[a\\d]' : '\\d';
    return new RegExp(/\d$/.test(word) ? `${literal}(?!${mayNotFollow})` : literal);
}

// `W2` is a status if this model has it. Any other spelling may as well be the module `w2`.
function wordTest(word, layers) {
    const hasStatus = (layer) => layer.statuses.includes(word);
    if (LIKE_A_STATUS.test(word) && layers.some(hasStatus)) {
        return hasStatus;
    }
    const pattern = patternOf(word);
    const readsSpans = SPANS_NUMBERS.test(word);
    return (layer) => pattern.test(layer.text) || (readsSpans && pattern.test(layer.spans));
}

// `layer 2` means `layers.2`, `layer_2` or `layer2`, and not a 2 elsewhere in the name.
function numberedTest(word, number) {
    const pattern = new RegExp(`${escaped(word)}[a-z]*[._]?${number}(?!\\d)`);
    return (layer) => pattern.test(layer.text);
}

function testsOf(words, layers) {
    const tests = [];
    for (const [at, word] of words.entries()) {
        const follows = /^\d+$/.test(word) && /[a-z]$/i.test(words[at - 1] ?? '');
        const joined = follows && numberedTest(words[at - 1], word);
        tests.push(joined && layers.some(joined) ? joined : wordTest(word, layers));
    }
    return tests;
}

// First the group or the end of the model that the query names, then layers with a status.
// A shared weight has the name of its first layer, so the weights' names count only where nothing else matches.
export function bestMatches(layers, query) {
    const words = withArrows(query).split(/\s+/).filter(Boolean);
    const passing = (tests) => (words.length ? layers.filter((layer) => tests.every((test) => test(layer))) : []);
    let matches = passing(testsOf(words, layers));
    if (!matches.length) {
        matches = passing(words.map(patternOf).map((pattern) => (layer) => pattern.test(layer.weights)));
    }
    const name = dotted(`.${words.at(-1)}.`);
    const isNamed = ({ node, fullName }) => (node.body ? fullName.endsWith(name) : fullName.includes(name));
    const rank = (layer) => (isNamed(layer) ? 0 : layer.rank);
    return matches.sort((one, other) => rank(one) - rank(other));
}
