// What Netron asks of its surroundings, answered from this page alone.
import { Host } from 'netron/browser.js';

export class OfflineHost extends Host {
    constructor(files) {
        super();
        this.files = files;
        this.settings = new Map();
        // No telemetry. And a page that was saved must open on any later day, though Netron refuses when it is old.
        Object.assign(this._environment, { packaged: false, date: new Date() });
    }

    environment(name) {
        return name === 'serial' || super.environment(name); // a worker would need a URL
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
        return name === 'open' ? undefined : super.execute(name, value);
    }

    openFile(file) {
        return this._open(file, [file]);
    }

    // Nothing is reported, so there is nothing to consent to.
    _getCookie(name) {
        return name === 'consent' ? 'not needed' : '';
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
