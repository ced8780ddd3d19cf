// A clock that zooms and pans by slider, wheel, button and key.
"use strict";

// `chart` must have `options(...)` first among its `dataZoom`s.
function zoomable(section, chart, end_s, finest_s, moment) {
  let range = [0, end_s];
  const least = Math.min(finest_s, end_s);
  const say = () => (section.querySelector("output").value = `${moment(range[0])} to ${moment(range[1])}`);
  const to = (startValue, endValue) =>
    chart.dispatchAction({ type: "dataZoom", dataZoomIndex: 0, startValue, endValue });
  function move(scale, shift) {
    const span = Math.min(Math.max((range[1] - range[0]) * scale, least), end_s);
    const start = Math.min(Math.max((range[0] + range[1] - span) / 2 + shift * span, 0), end_s - span);
    to(start, start + span);
  }
  const moves = {
    in: () => move(0.5, 0),
    out: () => move(2, 0),
    earlier: () => move(1, -0.25),
    later: () => move(1, 0.25),
    whole: () => to(0, end_s),
  };
  for (const [name, action] of Object.entries(moves)) section.querySelector(`[name=${name}]`).onclick = action;
  onKeys(chart, {
    "+": moves.in,
    "=": moves.in,
    "-": moves.out,
    ArrowLeft: moves.earlier,
    ArrowRight: moves.later,
    Escape: moves.whole,
  });
  chart.on("datazoom", (event) => {
    const { start, end, startValue, endValue, dataZoomId } = event.batch?.[0] ?? event;
    if (dataZoomId === "lanes") return;
    range = start === undefined ? [startValue, endValue] : [(start * end_s) / 100, (end * end_s) / 100];
    say();
  });
  // ECharts takes every wheel event over a zoomable chart, which would stop the page scrolling.
  for (const type of ["wheel", "mousewheel"]) {
    chart.getDom().addEventListener(type, (event) => event.ctrlKey || event.stopPropagation(), true);
  }
  say();

  function options(xAxisIndex, place) {
    const zoom = { xAxisIndex, filterMode: "none", minValueSpan: least, startValue: range[0], endValue: range[1] };
    return [
      { ...zoom, ...sliderLook(), ...place, height: 20 },
      // A finger that moves over the chart must still scroll the page.
      { ...zoom, type: "inside", zoomOnMouseWheel: "ctrl", preventDefaultMouseMove: false },
    ];
  }
  return { options, to, range: () => range };
}

function sliderLook() {
  return {
    type: "slider",
    brushSelect: false,
    showDetail: false,
    showDataShadow: false,
    borderColor: theme("rule"),
    backgroundColor: theme("card"),
    fillerColor: theme("track"),
    handleStyle: { color: theme("card"), borderColor: theme("muted") },
  };
}
