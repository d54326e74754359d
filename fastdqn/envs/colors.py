"""The colours of drawings, videos and plots."""

PAPER, MIST, GREY, INK = "#ffffff", "#e6ebf0", "#9aa5b1", "#27313c"
BLUE, ORANGE, GREEN, RED = "#2a6fdb", "#f08c2e", "#2f9e6b", "#d9484a"
