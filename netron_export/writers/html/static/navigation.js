// Every move through the graph, and the place that it leads to.
// A place holds the name of its `model`, and boxes by their numbers, which outlast a change of models:
// the `level` that is open on its own, the groups that are `unfolded`, and the box that the user is `at`, with one of
// its weights as `row`. Once it is left, it also has its `sight`, and the `position` of the box that had the keyboard.
import { readAddress } from 'page/address.js';
import { History } from 'page/history.js';
import { drawLevels } from 'page/hooks.js';
import { Keyboard } from 'page/keyboard.js';
import { Trail } from 'page/trail.js';
import { centre, graphArea } from 'page/viewport.js';

const numbers = (layers) => layers.map((layer) => layer.number);

export class Navigation {
    constructor(page) {
        Object.assign(this, { page, view: page.view, place: null, moves: Promise.resolve() });
        this.history = new History((place) => (place ? this.move(() => this.show(place)) : this.followAddress()));
        this.keyboard = new Keyboard();
        this.trail = new Trail({
            onStep: (steps) => this.history.go(steps),
            onTop: () => this.goToModel(this.page.name),
            onGroup: (group) => this.goToGroup(group),
        });
    }

    get layers() {
        return this.page.index();
    }

    remove() {
        this.trail.remove();
        this.keyboard.remove();
    }

    // One at a time, since Back may be pressed faster than Netron draws.
    move(action) {
        this.moves = this.moves.then(() => this.page.hooks && this.run(action)).catch(() => this.page.fallBack());
        return this.moves;
    }

    async run(action) {
        if (this.place) {
            const { scrollLeft, scrollTop } = graphArea();
            this.place.sight = { zoom: this.view.target.zoom, left: scrollLeft, top: scrollTop };
            this.place.position = this.keyboard.position;
        }
        this.trail.say('');
        await this.keyboard.keepFocus(async () => {
            await action();
            if (!this.page.hooks) {
                return null;
            }
            this.tellPlace();
            return { box: this.boxAt(this.place)?.element, position: this.place.position };
        });
    }

    boxAt({ at }) {
        return at === undefined ? null : this.view.target.find(this.layers.all[at].node);
    }

    tellPlace() {
        const { at, level, unfolded, isChosen } = this.place;
        const layer = this.layers.all[at ?? level];
        const groups = layer ? [...layer.groups] : [];
        if (layer && [level, ...unfolded].includes(layer.number)) {
            groups.push(layer);
        }
        this.trail.show(groups, this.history);
        this.page.panel.verdict.choose(isChosen && layer?.node.badges ? layer.node : null);
    }

    address({ model, at, level, unfolded, row }) {
        const layer = this.layers.all[at ?? level];
        const depth = layer ? numbers([...layer.groups, layer]).indexOf(level) + 1 : 0;
        const place = {
            layer: layer?.node.name,
            nth: layer?.nth,
            level: depth,
            open: Number(unfolded.includes(at)),
            row,
        };
        return { model: this.page.names.length > 1 ? model : '', ...place };
    }

    placeAt(layer, { level, open, row }) {
        const groups = numbers([
            ...layer.groups,
            ...(layer.node.body && (open || level > layer.groups.length) ? [layer] : []),
        ]);
        const place = { ...this.placeOf(layer), level: groups[level - 1], row };
        const unfolded = groups.slice(groups.indexOf(place.level) + 1);
        return { ...place, unfolded, isChosen: !groups.includes(layer.number) };
    }

    async show(place) {
        if (place.model !== this.page.name) {
            await this.page.open(place.model);
        }
        const { all, top } = this.layers;
        const level = all[place.level];
        const levels = level ? [...level.groups, level].map((group) => group.node.body) : [];
        const unfolded = place.unfolded.map((number) => all[number].node.body);
        await drawLevels(this.view, [top, ...levels], unfolded, place.sight?.zoom ?? 1);
        this.place = place;
        this.tellPlace(); // That may take room from the graph.
        const box = this.boxAt(place);
        const weight = box?.value.inputs?.[place.row - 1];
        if (weight?.value[0]?.initializer) {
            this.view.showTensorProperties(weight);
        }
        if (box && place.isChosen) {
            box.context.select([box.value]);
        }
        if (place.sight) {
            graphArea().scrollTo(place.sight.left, place.sight.top);
        } else if (box) {
            centre(box.element);
        }
    }

    async visit(place) {
        await this.show(place);
        this.history.push(place, this.address(place));
    }

    placeOf(layer, model = this.page.name) {
        return { model, unfolded: numbers(layer.groups), at: layer.number, isChosen: true };
    }

    goTo(layer, model) {
        return this.move(() => this.visit(this.placeOf(layer, model)));
    }

    // Returns whether it goes there. A layer's own output leads to its readers instead, as Netron shows them.
    goToProducer(tensor) {
        const layer = this.layers.producerOf(tensor);
        if (!layer || this.layers.byTensor.get(tensor).number === this.place.at) {
            return false;
        }
        this.goTo(layer).then(() => this.showProperties(layer));
        return true;
    }

    showProperties({ node }) {
        const box = this.view.target.find(node);
        box?.activate();
        box?.context.select([node]);
    }

    goToName(name) {
        const layer = this.layers.named(name);
        return layer ? this.goTo(layer) : this.sayMissing(name);
    }

    goToModel(model) {
        return this.move(() => this.visit({ model, unfolded: [] }));
    }

    // Who has opened a group on its own goes on in that manner.
    goToGroup(group) {
        const { model, level } = this.place;
        const path = numbers([...group.groups, group]);
        const isInLevel = level === undefined || path.includes(level);
        const place = { model, level: isInLevel ? level : group.number, at: group.number };
        return this.move(() => this.visit({ ...place, unfolded: path.slice(path.indexOf(place.level) + 1) }));
    }

    // Netron itself unfolds, opens or leaves a group.
    follow(action, graph) {
        return this.move(async () => {
            await action();
            const groupOf = (body) => this.layers.withBody(body)?.number;
            this.place = {
                model: this.page.name,
                level: groupOf(this.view.activeTarget),
                unfolded: [...this.view.target.blocks].map(groupOf),
                at: groupOf(graph),
            };
            this.history.push(this.place, this.address(this.place));
        });
    }

    chooseRow(row) {
        const chosen = this.layers.all[this.place.at];
        const layer = this.layers.byRow.get(row) ?? chosen;
        this.choose(layer, (layer?.node.inputs?.findIndex((input) => input.value[0] === row.value[0]) ?? -1) + 1);
    }

    choose(layer, row) {
        Object.assign(this.place, { at: layer?.number, isChosen: true, row });
        this.history.replace(this.place, this.address(this.place));
        this.trail.say('');
        this.tellPlace();
    }

    sayMissing(name) {
        this.trail.say(`This graph has no layer named “${name}”.`);
    }

    followAddress() {
        const { model, layer: name, nth, ...within } = readAddress();
        return this.move(async () => {
            const { names } = this.page;
            const isKnown = model === null || names.includes(model);
            const wanted = names.includes(model) ? model : (this.page.name ?? names[0]);
            const isDrawnAnew = wanted !== this.page.name;
            if (isDrawnAnew) {
                await this.page.open(wanted);
            }
            if (!this.page.hooks) {
                return;
            }
            const layer = isKnown && this.layers.named(name ?? this.page.facts.verdict.start, nth);
            this.place = layer ? this.placeAt(layer, within) : { model: wanted, unfolded: [] };
            if (layer || !isDrawnAnew) {
                await this.show(this.place);
            }
            this.history.replace(this.place);
            if (!isKnown) {
                this.trail.say(`This page has no model named “${model}”.`);
            } else if (name !== null && !layer) {
                this.sayMissing(name);
            }
        });
    }
}
