// A flame graph of whichever processes and activity are chosen.
"use strict";

function flameChart(section, data) {
  const { processes, names, sources, boxes, samples } = data.flames;
  const ROW_HEIGHT = 21;
  const ROOT = boxes.length;
  const chart = chartIn(section.querySelector(".chart"));
  const control = (name) => section.querySelector(`[name=${name}]`);
  const colours = data.colours.activities;
  const sampled = new Set(samples.map((sample) => sample[2]));
  const activities = Object.keys(colours).filter((key) => sampled.has(key));
  const parentOf = (box) => (boxes[box][0] < 0 ? ROOT : boxes[box][0]);
  const nameOf = (box) => (box === ROOT ? "all" : names[boxes[box][1]]);
  const sourceOf = (box) => (box === ROOT ? "" : sources[boxes[box][1]]);
  const children = Array.from({ length: ROOT + 1 }, () => []);
  boxes.forEach((_, box) => children[parentOf(box)].push(box));
  let focus = ROOT;
  let cursor = ROOT; // the keyboard's place
  let seconds, byActivity, rows;

  function sum() {
    const activity = control("activity").value;
    const process = control("process").value;
    const chosen = processes.map((one, index) => ["", one.role, `${index}`].includes(process));
    byActivity = Object.fromEntries(activities.map((key) => [key, new Float64Array(ROOT + 1)]));
    seconds = new Float64Array(ROOT + 1);
    for (const [box, index, key, time] of samples) {
      if (chosen[index] && (!activity || key === activity)) {
        byActivity[key][box] += time;
        seconds[box] += time;
      }
    }
    for (const totals of [seconds, ...Object.values(byActivity)]) {
      for (let box = ROOT - 1; box >= 0; box--) totals[parentOf(box)] += totals[box];
    }
    if (!seconds[focus]) focus = ROOT;
  }

  const ranked = (box) =>
    activities.filter((key) => byActivity[key][box]).sort((a, b) => byActivity[b][box] - byActivity[a][box]);
  const percent = (part, whole) => `${((100 * part) / whole).toFixed(1)}%`;

  // Rows of [start, depth, width, box], with the focus and its callers at full width.
  function layOut(narrowest) {
    const callers = [];
    for (let box = focus; box !== ROOT; ) callers.unshift((box = parentOf(box)));
    const rows = callers.map((box, depth) => [0, depth, 1, box]);
    const pending = seconds[focus] ? [[0, callers.length, 1, focus]] : [];
    while (pending.length) {
      const row = pending.pop();
      rows.push(row);
      let start = row[0];
      for (const child of [...children[row[3]]].sort((a, b) => seconds[b] - seconds[a])) {
        const width = seconds[child] / seconds[focus];
        if (width >= narrowest) pending.push([start, row[1] + 1, width, child]);
        start += width;
      }
    }
    return rows;
  }

  function describe({ value: [, , , box] }) {
    const split = ranked(box).map((key) => [
      colourKey(data.names[key], colours[key]),
      percent(byActivity[key][box], seconds[box]),
    ]);
    const whole = [duration(seconds[box]), `${percent(seconds[box], seconds[ROOT])} of all`];
    const source = sourceOf(box) ? [[element("code", "", sourceOf(box)), ""]] : [];
    return tip(nameOf(box), [...source, whole, ...split]);
  }

  function draw() {
    const full = chart.getDom().clientWidth;
    const shown = (rows = layOut(4 / full));
    if (!rows.some((row) => row[3] === cursor)) cursor = focus;
    const marked = chart.getDom().matches(":focus-visible") ? cursor : -1;
    const depth = rows.reduce((deepest, row) => Math.max(deepest, row[1] + 1), 1);
    const [font, neutral, ink] = [getComputedStyle(document.body).fontFamily, theme("rule"), theme("text")];
    // A resize draws the last chart again, by which time the sums may be another filter's.
    const fills = rows.map(([, , , box]) => (box === ROOT ? neutral : colours[ranked(box)[0]]));
    const drawBox = ({ dataIndex }) => {
      const [start, level, share, box] = shown[dataIndex];
      const width = Math.max(share * full - 1, 1);
      const fill = fills[dataIndex];
      return {
        type: "rect",
        shape: { x: start * full, y: level * ROW_HEIGHT, width, height: ROW_HEIGHT - 1, r: 2 },
        style: { fill, stroke: ink, lineWidth: box === marked ? 3 : 0 },
        z2: +(box === marked),
        textConfig: { position: "insideLeft", distance: 5 },
        textContent: {
          z2: 2,
          style: {
            text: width > 34 ? `${nameOf(box)}   ${sourceOf(box)}` : "",
            fill: box === ROOT ? ink : inkOn(fill),
            font: `12px ${font}`,
            width: width - 8,
            overflow: "truncate",
            ellipsis: "…",
          },
        },
      };
    };
    show(chart, depth * ROW_HEIGHT, {
      ...baseOption(describe),
      series: { type: "custom", coordinateSystem: "none", progressive: 0, renderItem: drawBox, data: rows },
    });
    section.querySelector("output").value = seconds[ROOT]
      ? `${duration(seconds[focus])} in ${focus === ROOT ? "all" : nameOf(focus)}`
      : "No samples match";
    const split = ranked(cursor).map((key) => `${data.names[key]} ${percent(byActivity[key][cursor], seconds[cursor])}`);
    const at = `${nameOf(cursor)}, ${duration(seconds[cursor])}, ${percent(seconds[cursor], seconds[ROOT])} of all (${split.join(", ")}) `;
    section.querySelector(".source").replaceChildren(...(cursor === ROOT ? [] : [at, element("code", "", sourceOf(cursor))]));
    section
      .querySelector(".legend")
      .replaceChildren(...ranked(focus).map((key) => colourKey(data.names[key], colours[key])));
  }

  control("activity").add(new Option("all", ""));
  for (const key of activities) control("activity").add(new Option(data.names[key], key));
  const roles = [...new Set(processes.map((process) => process.role))];
  control("process").add(new Option("all", ""));
  if (roles.length > 1) roles.forEach((role) => control("process").add(new Option(`every ${role}`, role)));
  if (roles.length > 1 && roles.includes("worker")) control("process").value = "worker";
  processes.forEach(({ name, node }, index) => control("process").add(new Option(`${name} on ${node}`, index)));
  control("activity").onchange = control("process").onchange = () => {
    sum();
    draw();
  };
  function open(box) {
    cursor = focus = box;
    chart.dispatchAction({ type: "hideTip" });
    draw();
  }
  // `choose` is given the drawn boxes from left to right, and the cursor's own.
  const moveTo = (choose) => () => {
    const ordered = [...rows].sort((a, b) => a[0] - b[0]);
    const own = ordered.find((row) => row[3] === cursor);
    cursor = (own && choose(ordered, own)?.[3]) ?? cursor;
    draw();
  };
  chart.on("click", ({ value }) => open(value[3]));
  onKeys(chart, {
    ArrowUp: moveTo((all) => cursor === ROOT ? undefined : all.find((row) => row[3] === parentOf(cursor))),
    ArrowDown: moveTo((all) => all.find((row) => row[3] !== ROOT && parentOf(row[3]) === cursor)),
    ArrowLeft: moveTo((all, own) => all.findLast((row) => row[1] === own[1] && row[0] < own[0])),
    ArrowRight: moveTo((all, own) => all.find((row) => row[1] === own[1] && row[0] > own[0])),
    Enter: () => open(cursor),
    Escape: () => open(ROOT),
  });
  sum();
  return draw;
}
