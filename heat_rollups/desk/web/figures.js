// Fetches a meter's figures into the elements where the report has its own. The report's scripts follow this one.

const section = document.querySelector(".charts");
const response = await fetch(document.getElementById("data").dataset.src);
if (!response.ok) section.querySelector(".hint").textContent = "The charts could not be loaded.";
for (const [id, packed] of Object.entries(await response.json())) document.getElementById(id).textContent = packed;
