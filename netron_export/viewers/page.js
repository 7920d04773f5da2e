// Starts Netron from sources that this page carries, with no request to any host.
(async () => {
    const unpack = (id) => {
        const packed = Uint8Array.from(atob(document.getElementById(id).textContent), (c) => c.charCodeAt(0));
        return new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream('gzip')));
    };
    try {
        const files = await unpack('netron-files').json();
        const imports = {};
        for (const [name, text] of Object.entries(files).filter(([name]) => name.endsWith('.js'))) {
            imports[`netron/${name}`] = `data:text/javascript;charset=utf-8,${encodeURIComponent(text)}`;
        }
        const map = Object.assign(document.createElement('script'), { type: 'importmap' });
        map.textContent = JSON.stringify({ imports });
        document.head.append(map);

        const { Host } = await import('netron/browser.js');
        const { View } = await import('netron/view.js');
        const graph = new File([await unpack('netron-graph').blob()], 'graph.xml');
        const title = document.title;
        const settings = new Map([['options', { attributes: true }]]); // the status is an attribute
        class OfflineHost extends Host {
            environment(name) { return name === 'serial' || super.environment(name); } // no worker: it needs a URL
            require(id) { return import(`netron/${id.replace('./', '')}.js`); }
            async asset(name) { return files[name]; }
            get(name) { return settings.get(name); }
            set(name, value) { settings.set(name, value); }
            delete(name) { settings.delete(name); }
            // Nothing is reported, so there is nothing to consent to.
            _getCookie(name) { return name === 'consent' ? 'not needed' : ''; }
            event() {}
            exception() {}
            async start() {
                await this._open(graph, [graph]);
                document.title = title;
            }
        }
        const host = new OfflineHost();
        host._environment.packaged = false; // turns telemetry off
        await new View(host).start();
    } catch (error) {
        document.body.textContent = `Netron did not start (${error.message}). `
            + 'Write a file with save(source, "graph.xml") and open that in Netron.';
    }
})();
