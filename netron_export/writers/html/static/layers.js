// Every box of the model, on whatever level.
import { bestMatches, layerWords, pillWords } from 'page/matching.js';

const tensorsOf = (ports) => ports.flatMap((port) => port.value);

export class Layers {
    // `inputs` pairs the name of each input's layer with that on its pill.
    constructor(top, inputs) {
        Object.assign(this, { top, all: [], byName: new Map(), byNode: new Map(), byBody: new Map() });
        this.byRow = new Map();
        this.byTensor = new Map();
        this.pillNames = new Map(inputs);
        this.addLayers(top, []);
        this.addPills(top, []);
        for (const group of [...this.byBody.values()]) {
            this.addPills(group.node.body, [...group.groups, group]);
        }
    }

    add(node, groups, details) {
        const namesakes = this.byName.get(node.name) ?? [];
        const layer = { node, groups, number: this.all.length, nth: namesakes.length, ...details };
        namesakes.push(layer);
        this.all.push(layer);
        this.byName.set(node.name, namesakes);
        this.byNode.set(node, layer);
        return layer;
    }

    addLayers(graph, groups) {
        for (const node of graph.nodes) {
            const layer = this.add(node, groups, layerWords(node, groups));
            for (const input of node.inputs) {
                this.byRow.set(input, layer);
            }
            this.addTensors(node.outputs, layer);
            if (node.body) {
                this.byBody.set(node.body, layer);
                this.addLayers(node.body, [...groups, layer]);
            }
        }
    }

    addPills(graph, groups) {
        for (const [end, pills] of Object.entries({ input: graph.inputs, output: graph.outputs })) {
            for (const pill of pills) {
                const layer = this.add(pill, groups, pillWords(pill, groups, end));
                this.addTensors(end === 'input' ? [pill] : [], layer);
            }
        }
    }

    addTensors(ports, layer) {
        for (const tensor of tensorsOf(ports)) {
            this.byTensor.set(tensor, layer);
        }
    }

    // The layer that computes a tensor, through the borders of the groups in between.
    producerOf(tensor) {
        const layer = this.byTensor.get(tensor);
        const [node, owner] = [layer?.node, layer?.groups.at(-1)?.node];
        const across = (near, far) => this.producerOf(tensorsOf(far)[tensorsOf(near).indexOf(tensor)]) ?? layer;
        if (node?.isGroup) {
            return across(node.outputs, node.body.outputs);
        }
        return owner?.isGroup && owner.body.inputs.includes(node) ? across(owner.body.inputs, owner.inputs) : layer;
    }

    matching(query) {
        return bestMatches(this.all, query);
    }

    named(name, nth = 0) {
        return (this.byName.get(name) ?? this.byName.get(this.pillNames.get(name)))?.[nth];
    }

    of(node) {
        return this.byNode.get(node);
    }

    withBody(graph) {
        return this.byBody.get(graph);
    }
}
