// The sign-in page. The server answers with a cookie that scripts cannot read, and the key is kept nowhere.

import { request } from "./api.js";

const WRONG_KEY = "That is not the review key. Check it, and try again.";

const key = document.getElementById("key");

key.form.addEventListener("submit", async (event) => {
  event.preventDefault();
  try {
    await request("POST", "/v1/session", { key: key.value.trim() });
    location.reload();
  } catch (error) {
    const isWrongKey = ["invalid_api_key", "wrong_key"].includes(error.code);
    document.getElementById("problem").textContent = isWrongKey ? WRONG_KEY : error.message;
    key.select();
  }
});
