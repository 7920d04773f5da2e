// The line above the graph: Back, Forward, the top, and the groups that are open. Under it, what went wrong.
import { breakable, element } from 'page/elements.js';

function stepButton(id, title, sign, onclick) {
    return element('button', { id, title, ariaLabel: title, disabled: true, onclick }, sign);
}

export class Trail {
    constructor({ onStep, onTop, onGroup }) {
        this.onGroup = onGroup;
        this.back = stepButton('back', 'Back', '←', () => onStep(-1));
        this.forward = stepButton('forward', 'Forward', '→', () => onStep(1));
        const top = element('button', { id: 'top', title: 'The whole model, folded', onclick: onTop }, 'Top');
        this.groups = element('span', { id: 'open-groups' });
        this.notice = element('p', { id: 'notice', role: 'alert' });
        this.element = element('nav', { id: 'trail' }, this.back, this.forward, top, this.groups, this.notice);
        document.body.append(this.element);
    }

    show(groups, { hasEarlier, hasLater }) {
        this.back.disabled = !hasEarlier;
        this.forward.disabled = !hasLater;
        const button = (group) =>
            element('button', { onclick: () => this.onGroup(group) }, ...breakable(group.node.name));
        this.groups.replaceChildren(...groups.map(button));
    }

    say(text) {
        this.notice.replaceChildren(...breakable(text));
    }

    remove() {
        this.element.remove();
    }
}
