// Ties the parts together: Netron, our hooks, the search and the panel.
import * as netron from 'netron/view.js';
import { readAddress, writeAddress } from 'page/address.js';
import { installHooks } from 'page/hooks.js';
import { keepFocusOutside, OfflineHost } from 'page/host.js';
import { Layers } from 'page/layers.js';
import { Panel } from 'page/panel.js';
import { Search } from 'page/search.js';

class Page {
    constructor(host, view, unpack) {
        Object.assign(this, { host, view, unpack });
        this.names = JSON.parse(document.getElementById('models').textContent);
        this.title = document.title;
        this.hooks = installHooks(netron.internals, view, (node) => this.remember(node));
    }

    async open(name) {
        const at = Math.max(this.names.indexOf(name), 0);
        const file = new File([await this.unpack(`graph-${at}`).blob()], 'graph.xml');
        this.name = this.names[at];
        this.facts = await this.unpack(`facts-${at}`).json();
        this.layers = null;
        if (this.hooks) {
            this.hooks.facts = this.facts;
            this.panel.show(this.facts, this.name);
        }
        await this.host.openFile(file);
        if (this.hooks?.hasFailed) {
            this.undress();
            await this.host.openFile(file);
        }
        document.title = this.names.length > 1 ? `${this.title} ${this.name}` : this.title;
        document.documentElement.dataset.look = this.hooks ? 'dressed' : 'plain';
    }

    undress() {
        this.hooks.remove();
        this.hooks = null;
        this.panel.remove();
    }

    index() {
        this.layers ??= new Layers(this.view);
        return this.layers;
    }

    remember(node) {
        writeAddress({ model: this.names.length > 1 ? this.name : '', ...(node ? this.index().addressOf(node) : {}) });
    }

    async goTo(layer) {
        if (layer) {
            await this.index().reveal(layer);
            this.remember(layer.node);
        }
    }

    async followAddress() {
        const { model, layer, nth } = readAddress();
        if (!this.name || (model && model !== this.name)) {
            await this.open(model);
        }
        if (this.hooks && layer !== null) {
            await this.goTo(this.index().named(layer, nth));
        }
    }

    async start() {
        if (this.hooks) {
            const search = new Search(
                () => this.index(),
                (layer) => this.goTo(layer),
            );
            this.hooks.onFind = () => search.focus();
            this.panel = new Panel(search, this.names, {
                onLayer: (name) => this.goTo(this.index().named(name)),
                onModel: (name) => this.open(name).then(() => this.remember(null)),
            });
        }
        await this.followAddress();
        window.addEventListener('hashchange', () => this.followAddress());
    }
}

export async function start(files, unpack) {
    keepFocusOutside();
    const host = new OfflineHost(files);
    const view = new netron.View(host);
    const page = new Page(host, view, unpack);
    host.start = () => page.start();
    await view.start();
}
