// A stacked lane for each process, over CPU and network use, on one zoomable clock.
// A capture has flows for lanes, and no CPU.
"use strict";

function timelineChart(section, data) {
  const { lanes, usage, keys, step_s, end_s } = data.timeline;
  const MOST_LANES = 128; // more than this scroll
  const USAGE_HEIGHT = 64;
  const chart = chartIn(section.querySelector(".chart"));
  const control = (name) => section.querySelector(`[name=${name}]`);
  const ofFlows = "directions" in keys;
  const bins = (usage[0].cores ?? usage[0].total_bytes_per_s).length;
  const binAt = (time) => Math.max(0, Math.min(bins - 1, Math.floor(time / step_s)));
  const lanesShown = Math.min(lanes.length, MOST_LANES);
  const laneHeight = Math.max(5, Math.min(44, Math.floor(512 / lanesShown)));
  const moment = (seconds) => instant(seconds, step_s);
  const zoom = zoomable(section, chart, end_s, 4 * step_s, moment);
  let pointerTime = 0;

  function label({ name, node }, narrow, pixels) {
    if (ofFlows) return name.split(" → ").map((end) => tail(end, pixels)).join("\n");
    if (usage.length === 1) return tail(name, pixels);
    const host = node.replace(/\.\D.*/, "");
    if (laneHeight >= 28) return `${tail(name, pixels)}\n${tail(host, pixels)}`;
    return tail(narrow ? name : `${name} · ${tail(host, pixels - 6.8 * (name.length + 3))}`, pixels);
  }

  function drawLane(params, api) {
    const lane = lanes[api.value(1)];
    const axis = control("axis").value;
    const area = params.coordSys;
    const [originX, middle] = api.coord([0, api.value(1)]);
    const perSecond = api.coord([1, 0])[0] - originX;
    const height = laneHeight - (laneHeight > 12 ? 4 : 1);
    const floor = middle + height / 2;
    // Bins narrower than a few pixels are drawn as their mean.
    const stride = Math.ceil((lanesShown > 32 ? 4 : 2) / (perSecond * step_s));
    const first = binAt((area.x - originX) / perSecond);
    const last = binAt((area.x + area.width - originX) / perSecond);
    const starts = [];
    for (let bin = first - (first % stride); bin <= last; bin += stride) starts.push(bin);
    const x = (bin) => originX + Math.min(bin * step_s, end_s) * perSecond;

    const levels = starts.map(() => 0);
    const layers = lane[axis].map((percents, index) => {
      const points = [[x(starts[0]), floor]];
      starts.forEach((start, column) => {
        const end = Math.min(start + stride, bins);
        for (let bin = start; bin < end; bin++) levels[column] += percents[bin] / (end - start);
        const y = floor - (height * levels[column]) / 100;
        points.push([x(start), y], [x(end), y]);
      });
      points.push([points.at(-1)[0], floor]);
      const style = { fill: data.colours[axis][keys[axis][index]] };
      return { type: "polygon", shape: { points }, style, silent: true };
    });
    const track = {
      type: "rect",
      shape: { x: area.x, y: floor - height, width: area.width, height },
      style: { fill: theme("track") },
      emphasisDisabled: true,
    };
    // Each layer reaches down to the floor, so the tallest goes behind.
    return { type: "group", children: [track, ...layers.reverse()] };
  }

  function describe(item) {
    const bin = binAt(pointerTime);
    const when = `${moment(bin * step_s)} to ${moment(Math.min((bin + 1) * step_s, end_s))}`;
    if (item.seriesIndex > 0) {
      const use = usage[control("node").value];
      const rows = links(use).map(({ name, rates }) => [name, scaled(rates[bin] * 8, "bit/s")]);
      return tip(when, ofFlows ? rows : [["CPU", `${use.cores[bin]} cores`], ...rows]);
    }
    const lane = lanes[item.value[1]];
    const axis = control("axis").value;
    const figure = (percent) =>
      ofFlows ? scaled((8 * lane.peak_bytes_per_s * percent) / 100, "bit/s") : `${percent}%`;
    const rows = keys[axis]
      .map((key, index) => [key, lane[axis][index][bin]])
      .filter(([, percent]) => percent)
      .sort((a, b) => b[1] - a[1])
      .map(([key, percent]) => [colourKey(data.names[key], data.colours[axis][key]), figure(percent)]);
    return tip(ofFlows ? lane.name : `${lane.name} on ${lane.node}`, [[when, ""], ...rows]);
  }

  function links(use) {
    const { network, peer, unknown } = data.colours.resources;
    return [
      { name: "sent", rates: use.sent_bytes_per_s, colour: network },
      { name: "received", rates: use.received_bytes_per_s, colour: peer },
      { name: "loopback", rates: use.loopback_bytes_per_s, colour: unknown },
      { name: "all flows", rates: use.total_bytes_per_s, colour: unknown },
    ].filter(({ rates }) => rates?.some(Boolean));
  }

  function line(name, values, colour, grid, filled) {
    const points = values.map((value, bin) => [bin * step_s, value]);
    return {
      type: "line",
      name,
      data: [...points, [end_s, values.at(-1)]],
      xAxisIndex: grid,
      yAxisIndex: grid,
      step: "end",
      symbol: "none",
      color: colour,
      lineStyle: { width: 1.25 },
      areaStyle: filled ? { opacity: 0.18 } : undefined,
      emphasis: { disabled: true },
    };
  }

  function marks() {
    const { start_s, end_s: last_s } = data.training ?? {};
    const changes = data.phases.slice(1).map((phase) => [phase.start_s, phase.bottleneck]);
    changes.push(...data.stalls.slice(0, 5).map((stall) => [stall.start_s, "stall"]));
    const edges = last_s > start_s ? [[start_s, "training →"], [last_s, ""]] : [];
    return {
      silent: true,
      symbol: "none",
      lineStyle: { color: theme("text"), type: "dashed", width: 1 },
      data: [...edges, ...changes].map(([time, name]) => ({
        xAxis: time,
        label: { position: "start", align: "left", color: theme("muted"), formatter: () => name },
      })),
    };
  }

  function draw() {
    const axis = control("axis").value;
    const use = usage[control("node").value];
    const narrow = section.clientWidth < 560;
    const left = narrow ? 72 : ofFlows ? 154 : 134;
    const right = lanes.length > MOST_LANES ? 34 : 16;
    const summed = usage.length > 1 ? `, sum of ${usage.length - 1} nodes` : "";
    const whose = ofFlows ? ", all flows" : use.node ? ` of ${tail(use.node, 130)}` : summed;
    const cpuTop = 20 + lanesShown * laneHeight + 30;
    const networkTop = ofFlows ? cpuTop : cpuTop + USAGE_HEIGHT + 34;
    const hasTraffic = links(use).length > 0;
    const lastGrid = hasTraffic ? 2 : 1;
    const sliderTop = (hasTraffic ? networkTop : cpuTop) + USAGE_HEIGHT + (narrow && hasTraffic ? 48 : 30);
    const axisLabel = { color: theme("muted"), fontSize: 11, hideOverlap: true };
    const usageAxis = (gridIndex, name, formatter) => ({
      gridIndex,
      name,
      nameGap: 9,
      nameTextStyle: { align: "left", color: theme("text"), fontWeight: 600 },
      splitNumber: 2,
      axisLabel: { ...axisLabel, formatter },
      splitLine: { lineStyle: { color: theme("rule") } },
    });
    const scroller = { ...sliderLook(), id: "lanes", yAxisIndex: 0, right: 4, width: 16, zoomLock: true };
    // A line without symbols cannot be pointed at, so a clear sheet lies over each plot.
    const sheet = (index) => ({
      type: "custom",
      name: "sheet",
      xAxisIndex: index,
      yAxisIndex: index,
      z: 6,
      data: [[0, 0]],
      renderItem: ({ coordSys: { x, y, width, height } }) => ({
        type: "rect",
        shape: { x, y, width, height },
        style: { fill: "transparent" },
        emphasisDisabled: true,
      }),
    });

    show(chart, sliderTop + 28, {
      ...baseOption(describe),
      grid: [
        { left, right, top: 20, height: lanesShown * laneHeight },
        { left, right, top: cpuTop, height: ofFlows ? 0 : USAGE_HEIGHT },
        { left, right, top: networkTop, height: hasTraffic ? USAGE_HEIGHT : 0 },
      ].map((grid) => ({ ...grid, outerBoundsMode: "none" })),
      legend: {
        data: links(use).map(({ name }) => name),
        top: narrow ? sliderTop - 24 : networkTop - 24,
        right,
        icon: "rect",
        itemWidth: narrow ? 8 : 12,
        itemHeight: 3,
        itemGap: narrow ? 5 : 10,
        textStyle: { color: theme("muted"), fontSize: 11 },
      },
      xAxis: [0, 1, 2].map((gridIndex) => ({
        gridIndex,
        min: 0,
        max: end_s,
        splitNumber: narrow ? 4 : 8,
        splitLine: { show: false },
        axisTick: { show: gridIndex === lastGrid },
        axisLine: { show: gridIndex > +ofFlows && gridIndex <= lastGrid, lineStyle: { color: theme("rule") } },
        axisLabel: { ...axisLabel, show: gridIndex === lastGrid, showMaxLabel: false, formatter: moment },
      })),
      yAxis: [
        {
          type: "category",
          inverse: true,
          data: lanes.map((lane) => label(lane, narrow, left - 10)),
          axisLine: { show: false },
          axisTick: { show: false },
          axisLabel: { ...axisLabel, color: theme("text"), lineHeight: 13 },
        },
        { ...usageAxis(1, `CPU cores${whose}`, String), show: !ofFlows },
        { ...usageAxis(2, `Network${whose}`, (bits) => scaled(bits, "bit/s")), show: hasTraffic },
      ],
      dataZoom: [
        ...zoom.options([0, 1, 2], { left, right, top: sliderTop }),
        ...(lanes.length > MOST_LANES ? [{ ...scroller, startValue: 0, endValue: MOST_LANES - 1 }] : []),
      ],
      series: [
        {
          type: "custom",
          renderItem: drawLane,
          clip: true,
          encode: { x: 0, y: 1 },
          data: lanes.map((_, index) => [0, index]),
          markLine: marks(),
        },
        ...(ofFlows ? [] : [line("CPU", use.cores, data.colours.resources.cpu, 1, true), sheet(1)]),
        sheet(2),
        ...links(use).map(({ name, rates, colour }, index) => ({
          ...line(name, rates.map((rate) => rate * 8), colour, 2, index === 0),
          z: 5 - index,
        })),
      ],
    });
    section
      .querySelector(".legend")
      .replaceChildren(...keys[axis].map((key) => colourKey(data.names[key], data.colours[axis][key])));
  }

  usage.forEach(({ node }, index) => control("node").add(new Option(node ?? "all nodes, summed", index)));
  control("node").parentNode.hidden = usage.length === 1;
  control("training").hidden = !(data.training?.end_s > data.training?.start_s);
  control("axis").onchange = control("node").onchange = draw;
  control("training").onclick = () => zoom.to(data.training.start_s, data.training.end_s);
  const dom = chart.getDom();
  const track = (event) => {
    const x = event.clientX - dom.getBoundingClientRect().left;
    pointerTime = chart.convertFromPixel({ xAxisIndex: 0 }, x);
  };
  dom.addEventListener("pointermove", track, true);
  dom.addEventListener("pointerdown", track, true);

  // The keyboard's place: a lane or, after the last, the use of CPU and network.
  let row = -1;
  const moveBy = (rows, steps) => () => {
    row = Math.max(0, Math.min(row + rows, lanes.length));
    const [from, until] = zoom.range();
    const isInView = pointerTime > from && pointerTime < until;
    const bin = isInView ? binAt(pointerTime + steps * step_s) : binAt((from + until) / 2);
    pointerTime = Math.min((bin + 0.5) * step_s, (bin * step_s + end_s) / 2);
    if (pointerTime <= from || pointerTime >= until) zoom.to(from + steps * step_s, until + steps * step_s);
    readOut(section, describe({ seriesIndex: +(row === lanes.length), value: [0, row] }));
  };
  onKeys(chart, { ArrowUp: moveBy(-1, 0), ArrowDown: moveBy(1, 0), ",": moveBy(0, -1), ".": moveBy(0, 1) });
  return draw;
}
