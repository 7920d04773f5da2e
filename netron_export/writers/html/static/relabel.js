// Changes the model that Netron has loaded, before it is drawn: true types, headers, and pills for outputs.
const BOOKKEEPING = /^(_box|kind|group|type|input_\d+_row)$/;
const INDEX_TYPES = /^(u?int(32|64)|boolean)$/;

export function isWeight(input) {
    const tensor = input.value[0]?.initializer;
    const size = tensor?.type.shape?.dimensions?.reduce((product, dim) => product * Math.abs(dim), 1);
    return size > 1 && (size > 16 || !INDEX_TYPES.test(tensor.type.dataType));
}

function attribute(node, name) {
    return node.attributes.find((entry) => entry.name === name)?.value;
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

// Netron's own count takes in only the rows of the open level, with axes, and a shared weight once for each use.
function stateParameters(graph, count, facts) {
    const value = facts.parameters === null ? 'unknown' : Number(count ?? 0).toLocaleString('en-US');
    graph.metrics = [{ name: 'parameters', value, type: 'attribute' }];
}

// Netron would say that the tensor is empty.
function explainAbsentValues(node) {
    for (const value of node.inputs.flatMap((input) => input.value)) {
        if (value?.initializer) {
            value.initializer.description = 'The model has its values. This page leaves them out.';
        }
    }
}

function relabelNode(node, facts) {
    const box = facts.boxes[attribute(node, '_box')];
    const body = node.attributes.find((entry) => entry.type === 'graph')?.value;
    const kind = body ? attribute(node, 'kind') : (box?.type ?? node.type.name);
    node.isGroup = Boolean(body && box?.name !== undefined); // and no loop or branch, whose ends may be in another order
    node.name = box?.name ?? node.name;
    node.badges = box?.badges ?? [{ text: body ? node.name : kind, className: 'colour-plain' }];
    node.type = body || kind !== node.type.name ? { name: kind } : node.type;
    node.attributes = node.attributes.filter(
        (entry) => entry.type !== 'graph' && !(entry.name === '_box' || (box && BOOKKEEPING.test(entry.name))),
    );
    for (const entry of node.attributes) {
        entry.name = entry.name === '_quantization' ? 'status' : entry.name;
    }
    for (const input of node.inputs.filter(isWeight)) {
        input.name = input.value[0].type.dataType;
    }
    explainAbsentValues(node);
    if (body) {
        stateParameters(body, attribute(node, 'parameters'), facts);
        node.attributes = node.attributes.filter((entry) => entry.name !== 'parameters' || facts.parameters !== null);
        node.body = Object.assign(body, { name: node.name, identifier: node.name });
        relabelGraph(body, facts);
    }
}

function relabelGraph(graph, facts) {
    makeOutputPills(graph, facts);
    for (const node of graph.nodes) {
        relabelNode(node, facts);
    }
}

export function relabel(model, facts) {
    const [graph] = model.modules;
    const names = new Map(facts.inputs);
    for (const input of graph.inputs) {
        input.name = names.get(input.name) ?? input.name;
    }
    stateParameters(graph, facts.parameters, facts);
    relabelGraph(graph, facts);
    return model;
}
