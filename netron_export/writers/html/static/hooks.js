// Every place where this page reaches into Netron's view. If one no longer fits, the picture stays plain.
import { isWeight, relabel } from 'page/relabel.js';

const LEFT_OUT = ['&Open...', 'Report &Issue'];
const ELEMENTS = ['target', 'sidebar', 'sidebar-content', 'sidebar-closebutton'];
const ANIMATION = 350; // milliseconds

function fits(internals, view) {
    const needed = [
        internals?.Node?.prototype._add,
        internals?.Block,
        internals?.Graph?.prototype.find,
        internals?.Graph?.prototype.activate,
        internals?.Graph?.prototype.createInput,
        internals?.Graph?.prototype.createOutput,
        view.showTensorProperties,
        view.showConnectionProperties,
        internals?.Menu?.Group?.prototype.add,
        view._modelFactoryService?.open,
        view._updateActiveTarget,
        view.refresh,
        view.pushTarget,
        view.popTarget,
    ];
    const hasElements = ELEMENTS.every((id) => document.getElementById(id));
    return hasElements && 'activeTarget' in view && needed.every((part) => typeof part === 'function');
}

// Netron cuts a header at 21 characters, and gives it one colour.
function drawBadges(box, badges) {
    const header = box.blocks[0];
    const [title, ...buttons] = header._entries;
    const [first, ...others] = badges;
    const entries = [title, ...others.map(() => header.add(null, []))];
    entries.forEach((entry, at) => {
        const badge = at ? others[at - 1] : first;
        entry.content = badge.text;
        entry.tooltip = box.value.name;
        entry.classes = ['node-item-type', badge.className];
        if (at) {
            entry.on('click', () => title.emit('click'));
        }
    });
    for (const button of buttons) {
        button.classes = ['node-item-type', 'colour-button'];
    }
    header._entries = [...entries, ...buttons];
}

function addGroup(box, add, { Block }) {
    const { body } = box.value;
    add.call(box, body, 'graph');
    box.context._table.set(body, box);
    if (box.context.blocks.has(body)) {
        box.blocks.push(new Block(box.context.view, body, box.context.blocks));
    }
}

// Axes and single numbers are in the side bar. Only weights are worth a row.
function addLayer(box, add) {
    const { inputs } = box.value;
    box.value.inputs = inputs.filter(isWeight);
    add.call(box, box.value);
    box.value.inputs = inputs;
}

// An exported picture takes its styles from the one sheet that has this address, and ours are inlined.
async function withSheetsAsFile(action) {
    const cssRules = [...document.querySelectorAll('style.picture')].flatMap((style) => [...style.sheet.cssRules]);
    Object.defineProperty(document, 'styleSheets', { configurable: true, value: [{ href: '/grapher.css', cssRules }] });
    try {
        return await action();
    } finally {
        delete document.styleSheets;
    }
}

// Netron keeps the + of a group in place, which may push the group's name out of sight.
function showWholeWidth(element) {
    const canvas = document.getElementById('target');
    const hidden = element?.isConnected
        ? canvas.getBoundingClientRect().left - element.getBoundingClientRect().left
        : 0;
    const wouldHideFocus =
        element?.matches(':has(:focus-visible)') && element.getBoundingClientRect().width > canvas.clientWidth - 16;
    if (hidden > 0 && !wouldHideFocus) {
        canvas.scrollBy({ left: -hidden - 16, behavior: 'smooth' });
    }
}

// Draws the last of the nested graphs. Backspace leads through the others.
export function drawLevels(view, graphs, unfolded, zoom) {
    const stack = graphs.map((target) => ({ target, signature: null })).reverse();
    stack[0].state = { blocks: new Set(unfolded), zoom };
    return view._updateActiveTarget(stack);
}

function wrap(owner, name, wrapper) {
    const original = owner[name];
    owner[name] = function (...values) {
        return wrapper(original, this, ...values);
    };
    return () => {
        owner[name] = original;
    };
}

export function installHooks(internals, view, { onChosen, onRow, onTensor, onMove, onFailure }) {
    wrap(view, 'export', (original, self, file) => withSheetsAsFile(() => original.call(self, file)));
    if (!fits(internals, view)) {
        return null;
    }
    wrap(
        internals.Menu.Group.prototype,
        'add',
        (add, group, item) => LEFT_OUT.includes(item.label) || add.call(group, item),
    );
    const service = view._modelFactoryService;
    const open = service.open.bind(service);
    const hooks = { facts: null, onFind: null, load: async (context, facts) => relabel(await open(context), facts) };
    const choosePill = (create, graph, pill) => {
        const box = create.call(graph, pill);
        // Without a graph of its own, a second click would show the model's properties in the place of the inputs.
        Object.defineProperty(box, 'target', { get: () => graph.target });
        box.blocks[0]?._entries[0].on('click', () => onChosen(pill));
        return box;
    };
    const undo = [
        wrap(service, 'open', (_open, _service, context) => hooks.load(context, hooks.facts)),
        wrap(internals.Graph.prototype, 'createInput', choosePill),
        wrap(internals.Graph.prototype, 'createOutput', choosePill),
        // The properties ask the top graph, which does not know what is inside an unfolded group.
        wrap(internals.Graph.prototype, 'activate', (activate, graph, value, source) =>
            source === 'sidebar' && onTensor(value)
                ? []
                : activate.call(graph.find(value)?.context ?? graph, value, source),
        ),
        wrap(view, 'showTensorProperties', (show, self, row, ...rest) => {
            onRow(row);
            return show.call(self, row, ...rest);
        }),
        wrap(view, 'showConnectionProperties', (show, self, tensor, producer, ...rest) => {
            onChosen(producer);
            return show.call(self, tensor, producer, ...rest);
        }),
        wrap(internals.Node.prototype, '_add', (add, box, value, type) => {
            if (type || !value.badges) {
                return add.call(box, value, type);
            }
            (value.body ? addGroup : addLayer)(box, add, internals);
            drawBadges(box, value.badges);
        }),
        wrap(view, 'error', onFailure),
        wrap(view, 'showNodeProperties', (show, self, node, ...rest) => {
            onChosen(node);
            return show.call(self, node, ...rest);
        }),
        wrap(view, 'refresh', async (refresh, self, anchor) => {
            await onMove(() => refresh.call(self, anchor), anchor?.value.body);
            const box = self.target?.find(anchor?.value);
            setTimeout(() => showWholeWidth(box?.element), ANIMATION);
        }),
        wrap(view, 'pushTarget', (push, self, graph, ...rest) => onMove(() => push.call(self, graph, ...rest), graph)),
        wrap(view, 'popTarget', async (pop, self) => {
            if (self.activeTarget !== self.model.modules[0]) {
                await onMove(() => pop.call(self), self.activeTarget);
            }
        }),
        wrap(view, 'find', () => hooks.onFind()),
    ];
    hooks.remove = () => {
        for (const step of undo) {
            step();
        }
    };
    return hooks;
}
