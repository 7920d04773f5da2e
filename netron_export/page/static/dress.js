// Changes the model that Netron has loaded, before it is drawn: true types, headers, and pills for outputs.
const BOOKKEEPING = /^(_box|kind|group|type|input_\d+_row)$/;
const INDEX_TYPES = /^(u?int(32|64)|boolean)$/;

export function isWeight(input) {
    const tensor = input.value[0]?.initializer;
    const size = tensor?.type.shape?.dimensions?.reduce((product, dim) => product * Math.abs(dim), 1);
    return size > 1 && (size > 16 || !INDEX_TYPES.test(tensor.type.dataType));
}

function attribute(node, name) {
    return node.attributes.find((found) => found.name === name)?.value;
}

// A body's output passes through a box headed "-", and a model's through a Result.
function makeOutputPills(graph, facts) {
    const source = new Map();
    graph.nodes = graph.nodes.filter((node) => {
        const value = node.inputs[0]?.value[0];
        const isExit = node.type.name === '-' || (node.type.name === 'Result' && value && !value.initializer);
        if (isExit && node.outputs.length) {
            source.set(node.outputs[0].value[0], value);
        } else if (isExit) {
            graph.outputs.push({ name: facts.boxes[attribute(node, '_box')]?.pill ?? node.name, value: [value] });
        }
        return !isExit;
    });
    for (const output of graph.outputs) {
        while (source.has(output.value[0])) {
            output.value = [source.get(output.value[0])];
        }
    }
}

function dressNode(node, facts) {
    const box = facts.boxes[attribute(node, '_box')];
    const body = node.attributes.find((found) => found.type === 'graph')?.value;
    const kind = body ? attribute(node, 'kind') : (box?.type ?? node.type.name);
    node.name = box?.name ?? node.name;
    node.chips = box?.chips ?? [{ text: body ? node.name : kind, paint: 'paint-plain' }];
    node.type = body || kind !== node.type.name ? { name: kind } : node.type;
    node.attributes = node.attributes.filter(
        (found) => found.type !== 'graph' && !(found.name === '_box' || (box && BOOKKEEPING.test(found.name))),
    );
    for (const found of node.attributes) {
        found.name = found.name === '_quantization' ? 'status' : found.name;
    }
    for (const input of node.inputs.filter(isWeight)) {
        input.name = input.value[0].type.dataType;
    }
    if (body) {
        node.body = Object.assign(body, { name: node.name, identifier: node.name });
        dressGraph(body, facts);
    }
}

function dressGraph(graph, facts) {
    makeOutputPills(graph, facts);
    graph.nodes = graph.nodes.filter((node) => attribute(node, 'kind') !== 'caption');
    for (const node of graph.nodes) {
        dressNode(node, facts);
    }
}

export function dress(model, facts) {
    const [graph] = model.modules;
    const names = new Map(facts.inputs);
    for (const input of graph.inputs) {
        input.name = names.get(input.name) ?? input.name;
    }
    dressGraph(graph, facts);
    return model;
}
