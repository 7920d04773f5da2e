// Every box of the model, on whatever level, and the way to it.

// `layers[20]/mlp` and `layers.20.mlp` are the same.
const dotted = (text) => text.toLowerCase().replace(/[./[\]]+/g, '.');

function describe(node, groups) {
    const value = (name) => node.attributes.find((found) => found.name === name)?.value ?? '';
    const status = node.body ? '' : String(value('status'));
    const path = groups.map((group) => group.name).join('.');
    const text = dotted(
        [node.name, node.type.name, value('module'), path, node.chips[0].text, value('change')].join(' .'),
    );
    return { node, groups, status, text: `.${text}.` };
}

// A number must end where it ends: `layers.2` is not `layers.20`. A status must be whole: `W8` is not `W8A8`.
function wordTest(word) {
    if (/^(float|unknown|fp8|(w\d+)?a\d+|w\d+|g\d+)$/i.test(word)) {
        return (layer) => layer.status.toLowerCase().split(' ').includes(word.toLowerCase());
    }
    const literal = dotted(word).replace(/[^\w]/g, '\\$&');
    const expression = new RegExp(/\d$/.test(literal) ? `${literal}(?!\\d)` : literal);
    return (layer) => expression.test(layer.text);
}

export class Layers {
    constructor(view) {
        this.view = view;
        this.top = view.model.modules[0];
        this.all = [];
        this.collect(this.top, []);
    }

    collect(graph, groups) {
        for (const node of graph.nodes) {
            this.all.push(describe(node, groups));
            if (node.body) {
                this.collect(node.body, [...groups, node]);
            }
        }
    }

    // Layers with a status come first, since the others are seldom what one looks for.
    matching(query) {
        const tests = query.split(/\s+/).filter(Boolean).map(wordTest);
        const found = tests.length ? this.all.filter((layer) => tests.every((test) => test(layer))) : [];
        return [...found.filter((layer) => layer.status), ...found.filter((layer) => !layer.status)];
    }

    named(name, nth = 0) {
        return this.all.filter((layer) => layer.node.name === name)[nth];
    }

    addressOf(node) {
        const twins = this.all.filter((layer) => layer.node.name === node.name);
        return { layer: node.name, nth: Math.max(twins.map((layer) => layer.node).indexOf(node), 0) };
    }

    async reveal({ node, groups }) {
        const blocks = new Set(groups.map((group) => group.body));
        await this.view._updateActiveTarget([{ target: this.top, signature: null, state: { blocks, zoom: 1 } }]);
        const box = this.view.target.find(node);
        box.context.select([node]);
        box.element.scrollIntoView({ block: 'center', inline: 'center', container: 'nearest' });
    }
}
