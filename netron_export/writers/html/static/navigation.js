// Every move through the graph, and the place that it leads to.
// A place holds the name of its `model`, and boxes by their numbers, which outlast a change of models:
// the `level` that is open on its own, the groups that are `unfolded`, and the box that the user is `at`.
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
        }
        this.trail.say('');
        await this.keyboard.keepFocus(async () => {
            await action();
            if (!this.page.hooks) {
                return null;
            }
            this.tellPlace();
            return this.boxAt(this.place)?.element;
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

    address({ model, at }) {
        const layer = this.layers.all[at];
        return { model: this.page.names.length > 1 ? model : '', layer: layer?.node.name, nth: layer?.nth };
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

    placeOf(layer) {
        return { model: this.page.name, unfolded: numbers(layer.groups), at: layer.number, isChosen: true };
    }

    goTo(layer) {
        return this.move(() => this.visit(this.placeOf(layer)));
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

    choose(node) {
        Object.assign(this.place, { at: this.layers.of(node)?.number, isChosen: true });
        this.history.replace(this.place, this.address(this.place));
        this.trail.say('');
        this.tellPlace();
    }

    sayMissing(name) {
        this.trail.say(`This graph has no layer named “${name}”.`);
    }

    followAddress() {
        const { model, layer: name, nth } = readAddress();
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
            const layer = isKnown && this.layers.named(name, nth);
            this.place = layer ? this.placeOf(layer) : { model: wanted, unfolded: [] };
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
