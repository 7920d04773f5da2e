// What Netron asks of its surroundings, answered from this page alone.
// The plain picture needs this file too, so it uses none of Netron's private names.
import { BinaryStream } from 'netron/base.js';
import { Host } from 'netron/browser.js';
import { captionExports } from 'page/caption.js';
import { leaveWheelOutside } from 'page/wheel.js';

// A worker would need a URL, and only a packaged Netron offers to report errors.
const ENVIRONMENT = { serial: true, packaged: false };

export class OfflineHost extends Host {
    constructor(files) {
        super();
        this.files = files;
        this.settings = new Map();
    }

    // Netron's own would ask for consent, start telemetry, and refuse to run once it is old.
    async view(view) {
        this.showAbout = () => view.about();
        captionExports(view);
    }

    // Netron's own would take the address for that of a model.
    async start() {
        leaveWheelOutside();
    }

    environment(name) {
        return ENVIRONMENT[name] ?? super.environment(name);
    }

    require(id) {
        return import(`netron/${id.replace('./', '')}.js`);
    }

    async asset(name) {
        return this.files[`netron/${name}`];
    }

    get(name) {
        return this.settings.get(name);
    }

    set(name, value) {
        this.settings.set(name, value);
    }

    delete(name) {
        this.settings.delete(name);
    }

    async execute(name, value) {
        if (name === 'about') {
            this.showAbout();
        } else if (name !== 'open') {
            await super.execute(name, value);
        }
    }

    // An export, in the form in which Netron's view opens a file.
    contextOf(bytes) {
        return {
            identifier: 'graph.xml',
            stream: new BinaryStream(bytes),
            asset: (name) => this.asset(name),
            require: (id) => this.require(id),
            fetch: (name) => Promise.reject(new Error(`The page does not hold ${name}.`)),
            error() {},
        };
    }

    event() {}

    exception() {}
}

// Netron focuses its canvas whenever it draws. In a notebook, that would take the keys from the cell being typed in.
export function keepFocusOutside() {
    if (window.parent === window) {
        return;
    }
    const focus = HTMLElement.prototype.focus;
    HTMLElement.prototype.focus = function (...options) {
        if (document.hasFocus()) {
            focus.apply(this, options);
        }
    };
    window.addEventListener('pointerdown', () => window.focus(), true);
}
