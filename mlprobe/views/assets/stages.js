// Spark's stages on a zoomable clock, under a row for the gaps in which no stage ran.
"use strict";

function stageChart(section, data) {
  const { stages, gaps, rows } = data.stages;
  const ROW_HEIGHT = 24;
  const end_s = Math.max(data.end_s, data.stages.end_s);
  const chart = chartIn(section.querySelector(".chart"));
  const moment = (seconds) => instant(seconds, 1);
  const zoom = zoomable(section, chart, end_s, 0.1, moment);
  const colours = { gap: data.colours.resources.peer, stage: data.colours.activities.compute };
  const bars = [
    ...gaps.map(([start, end]) => ({ start, end, row: 0, name: "No stage ran", colour: colours.gap })),
    ...stages.map(([start, end, row, id, name, tasks]) => {
      return { start, end, row: row + 1, name: `Stage ${id} ${name}`, tasks, colour: colours.stage };
    }),
  ];

  function drawBar({ dataIndex, coordSys: area }, api) {
    const { start, end, row, name, colour } = bars[dataIndex];
    const [from, middle] = api.coord([start, row]);
    const [x, right] = [Math.max(from, area.x), Math.min(api.coord([end, row])[0], area.x + area.width)];
    if (right < x) return undefined;
    const width = Math.max(right - x - 1, row ? 1 : 0.25);
    const style = { text: width > 40 ? name : "", fill: inkOn(colour), width: width - 8, overflow: "truncate", ellipsis: "…" };
    return {
      type: "rect",
      shape: { x, y: middle - ROW_HEIGHT / 2 + 2, width, height: ROW_HEIGHT - 4 },
      style: { fill: colour },
      textConfig: { position: "insideLeft", distance: 4 },
      textContent: { style },
    };
  }

  function describe({ dataIndex }) {
    const { start, end, name, tasks } = bars[dataIndex];
    const figures = [["from", moment(start)], ["elapsed", duration(end - start)]];
    return tip(name, tasks ? [...figures, ["tasks", tasks.toLocaleString("en")]] : figures);
  }

  const inOrder = bars.map((_, index) => index).sort((a, b) => bars[a].start - bars[b].start);
  let place = -1;
  const step = (by) => () => {
    place = Math.max(0, Math.min(place + by, bars.length - 1));
    readOut(section, describe({ dataIndex: inOrder[place] }));
  };
  onKeys(chart, { ",": step(-1), ".": step(1) });

  return function draw() {
    const [left, right, height] = [50, 16, (rows + 1) * ROW_HEIGHT];
    const axisLabel = { color: theme("muted"), fontSize: 11, hideOverlap: true };
    show(chart, height + 62, {
      ...baseOption(describe),
      grid: { left, right, top: 4, height, outerBoundsMode: "none" },
      xAxis: {
        min: 0,
        max: end_s,
        splitLine: { lineStyle: { color: theme("rule") } },
        axisLabel: { ...axisLabel, showMaxLabel: false, formatter: moment },
      },
      yAxis: {
        type: "category",
        inverse: true,
        data: ["driver", "stages", ...Array(rows - 1).fill("")],
        axisLine: { show: false },
        axisTick: { show: false },
        axisLabel: { ...axisLabel, color: theme("text") },
      },
      dataZoom: zoom.options(0, { left, right, top: height + 34 }),
      series: { type: "custom", progressive: 0, renderItem: drawBar, data: bars.map((bar) => [bar.start, bar.row]) },
    });
  };
}
