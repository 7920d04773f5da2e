// Ties the parts together: Netron, our hooks, the navigation, the search and the panel.
import * as netron from 'netron/view.js';
import { readAddress } from 'page/address.js';
import { installHooks } from 'page/hooks.js';
import { keepFocusOutside, OfflineHost } from 'page/host.js';
import { Layers } from 'page/layers.js';
import { Navigation } from 'page/navigation.js';
import { Panel } from 'page/panel.js';
import { Search } from 'page/search.js';

class Page {
    constructor(host, view, unpack) {
        Object.assign(this, { host, view, unpack });
        this.names = JSON.parse(document.getElementById('models').textContent);
        this.title = document.title;
        this.indexes = new Map();
        this.hooks = installHooks(netron.internals, view, {
            onChosen: (node) => this.navigation.choose(this.index().of(node)),
            onRow: (row) => this.navigation.chooseRow(row),
            onTensor: (tensor) => this.navigation.goToProducer(tensor),
            onMove: (action, graph) => this.navigation.follow(action, graph),
            onFailure: () => this.fallBack(),
        });
    }

    async open(name) {
        const at = Math.max(this.names.indexOf(name), 0);
        this.bytes = new Uint8Array(await this.unpack(`graph-${at}`).arrayBuffer());
        this.name = this.names[at];
        this.facts = await this.unpack(`facts-${at}`).json();
        this.layers = null;
        if (this.hooks) {
            this.hooks.facts = this.facts;
            this.panel.show(this.facts, this.name);
        }
        document.title = this.names.length > 1 ? `${this.title} ${this.name}` : this.title;
        await this.orPlain(() => this.draw());
    }

    async draw() {
        this.view.show('welcome spinner');
        await this.view.open(this.host.contextOf(this.bytes));
        this.view.show(null);
        document.documentElement.dataset.look = this.hooks ? 'full' : 'plain';
    }

    async orPlain(action) {
        try {
            await action();
        } catch (error) {
            if (!this.hooks) {
                throw error;
            }
            await this.fallBack();
        }
    }

    // A hook that no longer fits may only show it when a group unfolds, or a search leads into one.
    async fallBack() {
        if (this.hooks) {
            this.hooks.remove();
            this.hooks = null;
            this.panel.remove();
            this.navigation.remove();
            await this.draw();
        }
    }

    index() {
        this.layers ??= new Layers(this.view.model.modules[0], this.facts.inputs);
        return this.layers;
    }

    // For the search alone. Its boxes have the same numbers when that model is opened.
    async indexOf(at) {
        const bytes = new Uint8Array(await this.unpack(`graph-${at}`).arrayBuffer());
        const facts = await this.unpack(`facts-${at}`).json();
        const model = await this.hooks.load(this.host.contextOf(bytes), facts);
        return new Layers(model.modules[0], facts.inputs);
    }

    otherIndexes() {
        const load = (at) => this.indexes.get(at) ?? this.indexes.set(at, this.indexOf(at)).get(at);
        return this.names.map((name, at) => [name, () => load(at)]).filter(([name]) => name !== this.name);
    }

    // The plain picture has no navigation, but a link still chooses its model.
    async followPlainAddress() {
        const { model } = readAddress();
        if (!this.hooks && (!this.name || (model && model !== this.name))) {
            await this.open(model);
        }
    }

    async start() {
        window.addEventListener('hashchange', () => this.followPlainAddress());
        if (!this.hooks) {
            return this.followPlainAddress();
        }
        this.navigation = new Navigation(this);
        const search = new Search(
            () => this.index(),
            () => this.otherIndexes(),
            (layer, model) => this.navigation.goTo(layer, model),
        );
        this.hooks.onFind = () => search.focus();
        this.panel = new Panel(search, this.names, {
            onLayer: (name) => this.navigation.goToName(name),
            onModel: (name) => this.navigation.goToModel(name),
        });
        await this.navigation.followAddress();
    }
}

export async function start(files, unpack) {
    keepFocusOutside();
    const host = new OfflineHost(files);
    const view = new netron.View(host);
    const page = new Page(host, view, unpack);
    await view.start();
    await page.start();
}
