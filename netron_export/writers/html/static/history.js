// The places that were shown, for Back and Forward. In a notebook they stay out of the browser's history.
import { hasAddress, hashOf } from 'page/address.js';

export class History {
    // `onArrival` gets a place, or nothing where only the address tells it: after a reload, or when it was typed.
    constructor(onArrival) {
        this.onArrival = onArrival;
        this.places = [];
        this.step = (hasAddress && window.history.state?.step) || 0;
        window.addEventListener('popstate', ({ state }) => {
            if (!state) {
                this.places.length = this.step + 1;
            }
            this.arrive(state?.step ?? this.step + 1);
        });
    }

    get hasEarlier() {
        return this.step > 0;
    }

    get hasLater() {
        return this.step < this.places.length - 1;
    }

    arrive(step) {
        this.step = step;
        this.onArrival(this.places[step]);
    }

    go(steps) {
        if (hasAddress) {
            window.history.go(steps);
        } else if (this.places[this.step + steps]) {
            this.arrive(this.step + steps);
        }
    }

    push(place, address) {
        this.step += 1;
        this.places.length = this.step;
        this.places.push(place);
        if (hasAddress) {
            window.history.pushState({ step: this.step }, '', hashOf(address));
        }
    }

    // Without an address, the present one stays.
    replace(place, address) {
        this.places[this.step] = place;
        if (hasAddress) {
            window.history.replaceState({ step: this.step }, '', address && hashOf(address));
        }
    }
}
