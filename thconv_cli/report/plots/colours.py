"""Blue is what counts and orange what is wasted. The two differ in lightness too, for any eye or printer."""

BLUE, PALE_BLUE, ORANGE, GREY = "#2166ac", "#9ecae1", "#fdae61", "#555555"
SLATE = "#6b7f93"
BY_OPERATION = (BLUE, "#e08214", "#1b9e77", "#7570b3")
