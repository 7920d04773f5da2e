// Answers each file name on standard input with one line of JSON: what Netron's own loader makes of the file.
import { readFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { createInterface } from 'node:readline';
import { BinaryStream } from './base.js';
import { ModelFactoryService } from './view.js';

const services = {
    require: (name) => import(new URL(`${name}.js`, import.meta.url)),
    asset: async (name) => readFileSync(new URL(name, import.meta.url), 'utf8'),
    error: () => {},
    exception: () => {},
    event: () => {},
    environment: () => {},
};
const bytesOf = (file) => new BinaryStream(Uint8Array.from(readFileSync(file)));

function tensors(slots) {
    const found = [];
    for (const slot of slots) {
        for (const { name, type, initializer } of slot.value) {
            found.push({
                slot: slot.name,
                id: name,
                type: String(type),
                row: !!initializer,
                data: !!initializer?.values,
            });
        }
    }
    return found;
}

function describe(graph) {
    const nodes = graph.nodes.map((node) => {
        const box = {
            name: node.name,
            type: node.type.name,
            colour: node.type.category ?? null,
            attrs: {},
            body: null,
        };
        for (const { name, type, value } of node.attributes) {
            if (type === 'graph') {
                box.body = describe(value);
            } else {
                box.attrs[name] = value;
            }
        }
        return { ...box, inputs: tensors(node.inputs), outputs: tensors(node.outputs) };
    });
    return { pills: tensors(graph.inputs), exits: tensors(graph.outputs), nodes };
}

for await (const line of createInterface({ input: process.stdin })) {
    const file = JSON.parse(line);
    const context = {
        ...services,
        identifier: basename(file),
        fetch: async (name) => bytesOf(join(dirname(file), name)),
    };
    try {
        const model = await new ModelFactoryService(services).open({ ...context, stream: bytesOf(file) });
        console.log(JSON.stringify(describe(model.modules[0])));
    } catch (error) {
        console.log(JSON.stringify({ refused: error.message }));
    }
}
