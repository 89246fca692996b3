"""`capsweep report`: figures, and the HTML page that holds them."""
